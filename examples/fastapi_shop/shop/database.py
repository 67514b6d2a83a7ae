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
    name: Mapped[str]
    active: Mapped[bool] = mapped_column(default=True)
    # This stands for the customer's token at a provider. Without it, each sync fails.
    connected: Mapped[bool] = mapped_column(default=True)
    refreshed_at: Mapped[datetime | None] = mapped_column(DateTime(timezone=True))
    # The listeners in tasks.py write these two.
    notice: Mapped[str | None] = mapped_column(index=True)
    notice_at: Mapped[datetime | None] = mapped_column(DateTime(timezone=True))
