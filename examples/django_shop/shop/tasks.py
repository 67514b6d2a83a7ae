from collections.abc import Iterator

from django.utils import timezone

from acctsched import Account
from shop.celery import scheduler
from shop.models import Customer, Plan

# None stands for the fleet's own schedule.
SCHEDULES: dict[str, str | None] = {Plan.FREE: None, Plan.PRO: "10s"}


@scheduler.fleet("customers", every="1m")
def customers(account: Account) -> None:
    # Your work goes here: pull what has changed since account.cursor, and store the new cursor.
    account.cursor = (account.cursor or 0) + 1
    Customer.objects.filter(pk=account.id).update(refreshed_at=timezone.now())


@customers.source(every="1m")
def active_customers() -> Iterator[tuple[int, str | None]]:
    for pk, plan in Customer.objects.filter(active=True).values_list("pk", "plan").iterator():
        yield pk, SCHEDULES[plan]
