"""Create the table and add sample customers: python -m shop.add_customers COUNT"""

from argparse import ArgumentParser

from sqlalchemy import func, select

from shop.database import Base, Customer, Session, engine

FAMILIES = ["Alder", "Birch & Sons", "Castaño", "D'Arcy", "Elm", "Fjällgren", "Ginkgo", "Hazel"]
TRADES = ["Books", "Coffee", "Cycles", "Flowers", "Hardware", "Music", "Outdoors"]


def sample_customer(number: int) -> Customer:
    name = f"{FAMILIES[number % len(FAMILIES)]} {TRADES[number % len(TRADES)]}"
    # The third has lost its connection, so that there is a failure to look at.
    return Customer(name=name, connected=number != 2)


if __name__ == "__main__":
    parser = ArgumentParser(description="Add sample customers to the database.")
    parser.add_argument("count", type=int)
    count = parser.parse_args().count

    Base.metadata.create_all(engine)
    with Session.begin() as session:
        session.add_all(map(sample_customer, range(count)))
        print(f"There are {session.scalar(select(func.count(Customer.id)))} customers.")
