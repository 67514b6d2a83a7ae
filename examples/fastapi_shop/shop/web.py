from fastapi import FastAPI, HTTPException

from shop.database import Customer, Session
from shop.tasks import customers

# The database raises an error for an id that does not fit its column.
POSSIBLE_IDS = range(2**31)

app = FastAPI()


# Not `async def`: these calls block, so FastAPI must run them on its thread pool.
@app.post("/webhooks/customers/{customer_id}", status_code=202)
def customer_changed(customer_id: int) -> dict[str, int]:
    # A real webhook first checks the sender's signature of the body: see docs/fastapi.md.
    with Session() as session:
        customer = session.get(Customer, customer_id) if customer_id in POSSIBLE_IDS else None
    if customer is None or not customer.active:
        raise HTTPException(404, "No such customer.")
    customers.add([customer_id])  # the row may be newer than the source's last run
    customers.refresh_now(customer_id)
    return {"refreshing": customer_id}
