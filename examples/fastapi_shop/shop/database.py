import os
from datetime import datetime

from sqlalchemy import DateTime, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

# Workers outlive their connections: pool_pre_ping replaces any that the server has dropped.
engine = create_engine(os.environ.get("DATABASE_URL", "sqlite:///shop.sqlite3"), pool_pre_ping=True)
Session = sessionmaker(engine)


class Base(DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customer"

    id: Mapped[int] = mapped_column(primary_key=True)
    active: Mapped[bool] = mapped_column(default=True)
    refreshed_at: Mapped[datetime | None] = mapped_column(DateTime(timezone=True))
