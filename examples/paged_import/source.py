"""Stands in for an API with 2,000 customers, in pages of 100. It refuses one request."""

import asyncio
import os

from fastapi import FastAPI, HTTPException

CUSTOMERS, PAGE = 2000, 100
SECONDS = float(os.environ.get("PAGE_SECONDS", "0.5"))

app = FastAPI()
requests: list[int] = []


@app.get("/customers")
async def customers(cursor: str = ""):
    requests.append(first := int(cursor or 0))
    if len(requests) == 3:
        raise HTTPException(429, headers={"retry-after": "1"})
    await asyncio.sleep(SECONDS)
    items = [{"id": id, "name": f"Customer {id}"} for id in range(first, first + PAGE)]
    return {"items": items, "next": str(first + PAGE) if first + PAGE < CUSTOMERS else None}


@app.get("/requests")
async def asked_for():
    """The first customer of each page that was asked for."""
    return requests
