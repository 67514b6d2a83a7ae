from argparse import ArgumentParser

from django.core.management.base import BaseCommand

from shop.models import Customer


class Command(BaseCommand):
    help = "Add sample customers to the database."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("count", type=int)

    def handle(self, count: int, **options: object) -> None:
        Customer.objects.bulk_create(Customer() for _ in range(count))
        self.stdout.write(f"There are {Customer.objects.count()} customers.")
