from collections.abc import Iterator
from datetime import UTC, datetime

from celery import Celery
from sqlalchemy import or_, select, update

from acctsched import Account, Event, Scheduler
from shop.database import Customer, Session

app = Celery("shop", broker="redis://localhost:6379/0")  # CELERY_BROKER_URL wins
app.conf.acctsched_key_prefix = "fastapi-shop"
app.conf.acctsched_tick = "5s"  # quick enough to watch; the default is a minute

scheduler = Scheduler(app)


@scheduler.fleet("customers", every="1m")
def customers(account: Account) -> None:
    # Your work goes here: pull what has changed since account.last_success.
    with Session.begin() as session:
        customer = session.get_one(Customer, account.id)
        if not customer.connected:
            raise PermissionError("The provider has revoked our access.")
        customer.refreshed_at = datetime.now(UTC)


@customers.source(every="1h")
def active_customers() -> Iterator[int]:
    with Session() as session:
        ids = select(Customer.id).where(Customer.active)
        yield from session.scalars(ids.execution_options(yield_per=10_000))


@scheduler.on("account_failing", fleet=customers)
def show_notice(event: Event) -> None:
    set_notice(event, event.error)


@scheduler.on("account_recovered", fleet=customers)
def clear_notice(event: Event) -> None:
    set_notice(event, None)


def set_notice(event: Event, notice: str | None) -> None:
    # An event may come twice, or after a later one, so only a newer event changes the row.
    is_newer = or_(Customer.notice_at.is_(None), Customer.notice_at < event.at)
    row = update(Customer).where(Customer.id == event.account_id, is_newer)
    with Session.begin() as session:
        session.execute(row.values(notice=notice, notice_at=event.at))
