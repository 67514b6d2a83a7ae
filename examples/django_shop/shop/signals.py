from django.db import transaction
from django.db.models.signals import post_save
from django.dispatch import receiver

from shop.models import Customer
from shop.tasks import SCHEDULES, customers


@receiver(post_save, sender=Customer)
def follow_plan(
    instance: Customer, update_fields: frozenset[str] | None, **details: object
) -> None:
    # A save of other fields may come from an instance whose plan is out of date.
    if update_fields is not None and "plan" not in update_fields:
        return

    def reschedule() -> None:
        customers.reschedule([instance.pk], SCHEDULES[instance.plan])

    # If Redis is down the save still succeeds, and the source's next run makes the change.
    transaction.on_commit(reschedule, robust=True)
