"""Serves the chat page, and streams each conversation to it."""

import json
import os
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated

from agent import support
from fastapi import Body, FastAPI, Header, Request
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse

from runtime import Changed, Conflict, InvalidInput, NotFound, OperationError, RunFailed, Runtime

STATUS = {InvalidInput: 400, NotFound: 404, Conflict: 409, Changed: 409}

rt = Runtime(os.environ.get("RUNTIME_DB", "sqlite:///agent.db"), dags=[support()])


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with rt:
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/runtime", rt.asgi(auth="tokens"))


@app.exception_handler(OperationError)
async def refuse(request: Request, error: OperationError):
    return JSONResponse({"detail": str(error)}, STATUS.get(type(error), 503))


@app.get("/")
async def page():
    return FileResponse(Path(__file__).with_name("index.html"))


@app.put("/chats/{chat_id}", status_code=204)
async def begin(chat_id: str, question: Annotated[str, Body(embed=True)]):
    await rt.trigger("support", run_id=chat_id, conf={"question": question})


@app.post("/chats/{chat_id}/approval", status_code=204)
async def decide(chat_id: str, approved: Annotated[bool, Body(embed=True)]):
    """Unlike a signal, an answer is refused unless the agent is asking."""
    await (await rt.get_run("support", chat_id)).answer("agent", approved, name="approval")


@app.get("/chats/{chat_id}/stream")
async def stream(chat_id: str, last_event_id: Annotated[str | None, Header()] = None):
    """A browser that loses the connection comes back with the id of the last event it has."""
    run = await rt.get_run("support", chat_id)

    async def events():
        yield "retry: 500\n\n"
        with suppress(RunFailed):  # The last event tells the page how it ended.
            async for event in run.stream_events("agent", after=last_event_id):
                yield f"id: {event.id}\ndata: {json.dumps(event.value)}\n\n"
        yield f"event: end\ndata: {(await run.task('agent')).state}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")
