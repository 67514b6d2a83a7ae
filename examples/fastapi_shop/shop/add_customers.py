"""Create the table and add sample customers: python -m shop.add_customers COUNT"""

from argparse import ArgumentParser

from sqlalchemy import func, select

from shop.database import Base, Customer, Session, engine

if __name__ == "__main__":
    parser = ArgumentParser(description="Add sample customers to the database.")
    parser.add_argument("count", type=int)
    count = parser.parse_args().count

    Base.metadata.create_all(engine)
    with Session.begin() as session:
        session.add_all(Customer() for _ in range(count))
        print(f"There are {session.scalar(select(func.count(Customer.id)))} customers.")
