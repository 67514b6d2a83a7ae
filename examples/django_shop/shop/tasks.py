from collections.abc import Iterable

from django.utils import timezone

from acctsched import Account
from shop.celery import scheduler
from shop.models import Customer


@scheduler.fleet("customers", every="1m")
def customers(account: Account) -> None:
    # Your work goes here: pull what has changed since account.last_success.
    Customer.objects.filter(pk=account.id).update(refreshed_at=timezone.now())


@customers.source(every="1h")
def active_customers() -> Iterable[int]:
    return Customer.objects.filter(active=True).values_list("pk", flat=True).iterator()
