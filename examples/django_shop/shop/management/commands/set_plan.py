from argparse import ArgumentParser

from django.core.management.base import BaseCommand, CommandError

from shop.models import Customer, Plan


class Command(BaseCommand):
    help = "Change a customer's plan."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("customer_id", type=int)
        parser.add_argument("plan", choices=Plan.values)

    def handle(self, customer_id: int, plan: str, **options: object) -> None:
        customer = Customer.objects.filter(pk=customer_id).first()
        if customer is None:
            raise CommandError(f"There is no customer {customer_id}.")
        customer.plan = plan
        customer.save(update_fields=["plan"])
        self.stdout.write(f"Customer {customer_id} is on the {plan} plan.")
