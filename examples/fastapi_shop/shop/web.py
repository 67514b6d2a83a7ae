import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from fastapi.templating import Jinja2Templates
from sqlalchemy import select, update

from acctsched.errors import NotFound, StoreUnavailable
from shop.database import Customer, Session
from shop.tasks import customers

HERE = Path(__file__).parent
PAGE_SIZE = 25
# The database raises an error for an id that does not fit its column.
POSSIBLE_IDS = range(2**31)

logger = logging.getLogger(__name__)
app = FastAPI()
app.mount("/static", StaticFiles(directory=HERE / "static"))
templates = Jinja2Templates(directory=HERE / "templates")  # It escapes every value.

PageNumber = Annotated[int, Query(ge=1, le=1_000_000)]


# The database's calls block, so they are in plain functions, which FastAPI runs on threads.
def active_id(customer_id: int) -> int:
    with Session() as session:
        customer = session.get(Customer, customer_id) if customer_id in POSSIBLE_IDS else None
    if customer is None or not customer.active:
        raise HTTPException(404, "No such customer.")
    return customer_id


ActiveId = Annotated[int, Depends(active_id)]


def page_and_one_more(page: PageNumber = 1) -> list[Customer]:
    rows = select(Customer).where(Customer.active).order_by(Customer.id)
    with Session() as session:
        return list(session.scalars(rows.offset((page - 1) * PAGE_SIZE).limit(PAGE_SIZE + 1)))


def latest_notices() -> list[Customer]:
    rows = select(Customer).where(Customer.active, Customer.notice.is_not(None))
    with Session() as session:
        return list(session.scalars(rows.order_by(Customer.notice_at.desc()).limit(5)))


@app.get("/")
async def customer_list(
    request: Request,
    rows: Annotated[list[Customer], Depends(page_and_one_more)],
    notices: Annotated[list[Customer], Depends(latest_notices)],
    page: PageNumber = 1,
) -> Response:
    shown = rows[:PAGE_SIZE]
    context = {
        "rows": shown,
        "accounts": await customers.aio.describe_many([row.id for row in shown]),
        "notices": notices,
        "page": page,
        "has_next": len(rows) > PAGE_SIZE,
        "ago": ago,
    }
    return templates.TemplateResponse(request, "customers.html", context)


@app.post("/customers/{customer_id}/sync", status_code=202)
async def start_sync(customer_id: ActiveId) -> dict[str, datetime]:
    starts_at = await request_sync(customer_id)
    if starts_at is None:
        raise HTTPException(409, "Syncing is paused.")
    return {"starts_at": starts_at}


@app.get("/customers/{customer_id}/sync")
async def sync_progress(customer_id: ActiveId) -> dict[str, bool | str | None]:
    try:
        account = await customers.aio.describe(customer_id)
    except NotFound:
        raise HTTPException(404, "This customer is not being synced.") from None
    # A call that the provider has put off has ended too, but its sync is still to come.
    return {"done": not (account.requested or account.not_before), "error": account.error}


@app.post("/customers/{customer_id}/reconnect", status_code=204)
def reconnect(customer_id: ActiveId) -> None:
    # This stands for the provider's login. In a plain route, the blocking calls are the right ones.
    with Session.begin() as session:
        session.execute(update(Customer).where(Customer.id == customer_id).values(connected=True))
    customers.add([customer_id])
    customers.refresh_now(customer_id)


@app.post("/webhooks/customers/{customer_id}", status_code=202)
async def customer_changed(customer_id: ActiveId) -> dict[str, int]:
    # A real webhook first checks the sender's signature of the body: see docs/howto/fastapi.md.
    await request_sync(customer_id)
    return {"refreshing": customer_id}


@app.exception_handler(StoreUnavailable)
async def redis_is_down(request: Request, error: StoreUnavailable) -> Response:
    logger.error("%s", error)
    return JSONResponse({"detail": "Syncing is unavailable, as Redis cannot be reached."}, 503)


async def request_sync(customer_id: int) -> datetime | None:
    await customers.aio.add([customer_id])  # The row may be newer than the source's last run.
    return await customers.aio.refresh_now(customer_id)


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length in ("d", 86_400), ("h", 3600), ("min", 60), ("s", 1):
        if seconds >= max(length, 5):
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"
