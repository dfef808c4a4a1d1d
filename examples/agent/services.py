"""Stands in for a model and for a shop's tools. The model follows a script, and bills each call."""

import asyncio
import os
from typing import Annotated, Any

from fastapi import FastAPI, Header

THINKING = float(os.environ.get("THINKING_SECONDS", "1"))

app = FastAPI()
asked: list[int] = []
refunds: dict[str, int] = {}


@app.post("/model")
async def model(history: list[dict[str, Any]]):
    asked.append(len(history))
    await asyncio.sleep(THINKING)
    match history[-1]["content"]:
        case {"order": order, "cents": cents}:
            said = {"content": "It can be refunded.", "tool": "refund"}
            said["arguments"] = {"order": order, "cents": cents}
        case {"refunded": _}:
            said = {"content": "Your money is on its way."}
        case {"refused": _}:
            said = {"content": "I am sorry, I cannot refund it."}
        case _:
            said = {"content": "Let me look.", "tool": "find_order", "arguments": {"order": "a1"}}
    return {"role": "assistant"} | said


@app.post("/tools/find_order")
async def find_order(arguments: dict[str, Any]):
    return {"order": arguments["order"], "cents": 4200}


@app.post("/tools/refund")
async def refund(arguments: dict[str, Any], idempotency_key: Annotated[str, Header()]):
    return {"refunded": refunds.setdefault(idempotency_key, arguments["cents"])}


@app.get("/bill")
async def bill():
    """The length of the history in each call of the model, and the refunds that were paid."""
    return {"model_calls": asked, "refunds": list(refunds.values())}
