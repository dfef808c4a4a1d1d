"""A support agent: a loop over a model and its tools, with a person's approval for refunds."""

import os
from datetime import timedelta
from typing import Any

import httpx

from runtime.sdk import dag, durable, step, task

SERVICES = os.environ.get("SERVICES_URL", "http://127.0.0.1:8001")
MOST_TURNS = 10

Message = dict[str, Any]


async def post(path: str, body: Any) -> Any:
    """With the key, a service can tell the repeat of a request that a crash cut off."""
    headers = {"Idempotency-Key": durable.idempotency_key()}
    async with httpx.AsyncClient(timeout=120, trust_env=False) as http:
        response = await http.post(SERVICES + path, json=body, headers=headers)
        return response.raise_for_status().json()


@step(retries=3)
async def ask_model(history: list[Message]) -> Message:
    return await post("/model", history)


@step(retries=3)
async def use_tool(name: str, arguments: Message) -> Message:
    return await post(f"/tools/{name}", arguments)


async def is_approved(arguments: Message) -> bool:
    await durable.emit({"ask": f"Refund {arguments['cents'] / 100:.2f} on {arguments['order']}?"})
    try:
        approved = await durable.receive("approval", timeout=timedelta(days=1)) is True
    except TimeoutError:
        approved = False
    await durable.emit({"note": "Approved." if approved else "Not approved."})
    return approved


@dag
def support(question: str = "Order a1 arrived broken."):
    @task(retries=2, retry_delay=5)
    async def agent(question: str) -> str:
        history = [{"role": "user", "content": question}]
        for _ in range(MOST_TURNS):
            history.append(reply := await ask_model(history))
            await durable.emit({"say": reply["content"]})
            if not (tool := reply.get("tool")):
                return reply["content"]
            if tool == "refund" and not await is_approved(reply["arguments"]):
                result = {"refused": True}
            else:
                result = await use_tool(tool, reply["arguments"])
            history.append({"role": "tool", "content": result})
        raise RuntimeError(f"The model has not finished after {MOST_TURNS} turns.")

    return agent(question)
