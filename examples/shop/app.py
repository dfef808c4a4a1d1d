"""A shop whose orders are workflow runs. Each worker starts a Runtime, and one of them leads."""

import os
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from orders import order
from pydantic import BaseModel

from runtime import Conflict, InvalidInput, NotFound, OperationError, Runtime

STATUS = {InvalidInput: 400, NotFound: 404, Conflict: 409}

rt = Runtime(os.environ.get("RUNTIME_DB", "sqlite:///shop.db"), dags=[order()])


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with rt:
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/runtime", rt.asgi(auth="tokens"))


class Order(BaseModel):
    item: str
    cents: int


class Payment(BaseModel):
    cents: int


@app.exception_handler(OperationError)
async def refuse(request: Request, error: OperationError):
    return JSONResponse({"detail": str(error)}, STATUS.get(type(error), 503))


@app.put("/orders/{order_id}")
async def place(order_id: str, wanted: Order):
    """Safe to repeat: the same id and contents are the same run."""
    await rt.trigger("order", run_id=order_id, conf=wanted.model_dump())
    return await show(order_id)


@app.put("/orders/{order_id}/payment", status_code=204)
async def pay(order_id: str, payment: Payment):
    await rt.get_run("order", order_id)  # A signal would be kept even for an order yet to come.
    await rt.signal("paid", payment.model_dump(), dag_id="order", run_id=order_id)


@app.get("/orders/{order_id}")
async def show(order_id: str):
    run = await rt.get_run("order", order_id)
    return {
        "state": run.state,
        "steps": {step.task_id: step.state for step in await run.tasks()},
        "parcel": await run.result() if run.state == "success" else None,
    }
