"""A shop whose orders are workflow runs. Each worker starts a Runtime, and one of them leads."""

import os
from contextlib import asynccontextmanager

import asyncpg
from fastapi import Body, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from orders import Order, checkout

from runtime import Conflict, InvalidInput, OperationError, Runtime


@asynccontextmanager
async def lifespan(app: FastAPI):
    db = asyncpg.create_pool(os.environ["RUNTIME_DB"], min_size=1)
    async with db, Runtime(dags=checkout(), resources={"db": db}) as rt:
        app.mount("/runtime", rt.asgi(auth="tokens"))
        yield {"db": db, "rt": rt}


app = FastAPI(lifespan=lifespan)


@app.exception_handler(OperationError)
async def refuse(request: Request, error: OperationError):
    status = {InvalidInput: 400, Conflict: 409}.get(type(error), 503)
    return JSONResponse({"detail": str(error)}, status)


@app.put("/orders/{order_id}", status_code=204)
async def place(order_id: str, order: Order, request: Request):
    """The row and the run are stored together, or neither is. A repeat changes nothing."""
    async with request.state.db.acquire() as db, db.transaction():
        await db.execute("INSERT INTO orders VALUES ($1) ON CONFLICT DO NOTHING", order_id)
        await request.state.rt.trigger(
            checkout, run_id=order_id, conf={"order": order}, key=order.customer, connection=db
        )


@app.put("/orders/{order_id}/payment", status_code=204)
async def pay(order_id: str, request: Request, cents: int = Body(embed=True)):
    await show(order_id, request)  # A signal would be kept even for an order yet to come.
    await request.state.rt.signal("paid", cents, dag_id="checkout", run_id=order_id)


@app.get("/orders/{order_id}")
async def show(order_id: str, request: Request):
    if row := await request.state.db.fetchrow("SELECT * FROM orders WHERE id = $1", order_id):
        return dict(row)
    raise HTTPException(404)
