from collections.abc import Iterator
from datetime import UTC, datetime

from celery import Celery
from sqlalchemy import select, update

from acctsched import Account, Scheduler
from shop.database import Customer, Session

app = Celery("shop", broker="redis://localhost:6379/0")  # CELERY_BROKER_URL wins
app.conf.acctsched_key_prefix = "fastapi-shop"
app.conf.acctsched_tick = "5s"  # quick enough to watch; the default is a minute

scheduler = Scheduler(app)


@scheduler.fleet("customers", every="1m")
def customers(account: Account) -> None:
    # Your work goes here: pull what has changed since account.last_success.
    with Session.begin() as session:
        row = update(Customer).where(Customer.id == account.id)
        session.execute(row.values(refreshed_at=datetime.now(UTC)))


@customers.source(every="1h")
def active_customers() -> Iterator[int]:
    with Session() as session:
        ids = select(Customer.id).where(Customer.active)
        yield from session.scalars(ids.execution_options(yield_per=10_000))
