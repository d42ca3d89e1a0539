"""The WebSocket at `/live`: one stream of text or audio, with one answer for each message."""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, ConfigDict, Field
from starlette.types import Message

from dragoman.inference.results import Update
from dragoman.limits import HIGHEST_SAMPLE_RATE, LOWEST_SAMPLE_RATE
from dragoman.serve import limits
from dragoman.serve.catalog import AUTO, Catalog, Route
from dragoman.serve.reading import Language, checked, json_object
from dragoman.serve.refusals import Refusal, as_refusal
from dragoman.serve.retranslation import RetranslatedSpeech, Retranslation
from dragoman.serve.service import Service, service_of
from dragoman.serve.transcripts import described

_NORMAL, _REFUSED, _RESTARTING = 1000, 1008, 1012
_CLOSE_CODES = {413: 1009, 429: 1013, 500: 1011, 503: 1013}

router = APIRouter()
log = logging.getLogger(__name__)


class Start(BaseModel):
    model_config = ConfigDict(extra="forbid")

    type: Literal["start"]
    input: Literal["text", "audio"]
    source: Language = AUTO
    target: Language | None = None
    wait_k: int | None = Field(None, ge=1)
    model: str | None = None
    sample_rate: int = Field(16_000, ge=LOWEST_SAMPLE_RATE, le=HIGHEST_SAMPLE_RATE)
    # A shorter chunk costs much more, and every stream shares one thread.
    chunk_ms: int = Field(320, ge=40, le=1000 * limits.MESSAGE_SECONDS)
    api_key: str | None = None


class Push(BaseModel):
    model_config = ConfigDict(extra="forbid")

    type: Literal["text", "finish"]
    text: str = ""


@router.websocket("/live")
async def live(socket: WebSocket) -> None:
    service = service_of(socket)
    with suppress(WebSocketDisconnect):
        await socket.receive()  # the request to connect
        await _send(socket, {"type": "websocket.accept"})
        try:
            first = await _receive(socket, service)
            if first is None:
                raise Refusal(503, "the server is stopping")
            fields = json_object(first) if isinstance(first, str) else {}
            # A browser can set no header, and a key in the address would end up in logs.
            service.check_access(socket, fields.get("api_key"))
            if fields.get("type") != "start":
                raise Refusal(400, 'the first message must be JSON with "type": "start"')
            with service.streams.one():
                await _converse(socket, service, checked(Start, fields))
        except WebSocketDisconnect:
            raise
        except Exception as error:
            refusal = as_refusal(error)
            if refusal.status == 500:
                log.exception("A stream failed.")
            await _say(socket, {"type": "error", "status": refusal.status, "error": refusal.message})
            await _send(
                socket, {"type": "websocket.close", "code": _CLOSE_CODES.get(refusal.status, _REFUSED)}
            )


async def _converse(socket: WebSocket, service: Service, start: Start) -> None:
    async def compute(call: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.get_running_loop().run_in_executor(service.live_thread, call, *arguments)

    stream, route = await compute(_open_stream, service.catalog, start)
    await _say(socket, {"type": "ready", "retranslates": bool(route and not route.served.streams)})
    while (message := await _receive(socket, service)) is not None:
        if (pushed := _input(message, start)) is None:
            break
        await _say(socket, {"type": "update", **_described(await compute(stream.push, pushed))})
    await _say(socket, {"type": "done", **_described(await compute(stream.finish))})
    await _send(socket, {"type": "websocket.close", "code": _RESTARTING if message is None else _NORMAL})


def _open_stream(catalog: Catalog, start: Start) -> tuple[Any, Route | None]:
    def translating(route: Route) -> Any:
        served = route.served
        return (
            served.model.stream(start.wait_k, **route.languages) if served.streams else Retranslation(route)
        )

    if start.input == "text":
        if not start.target:
            raise Refusal(400, "Invalid request: missing target parameter")
        route = catalog.route(start.source, start.target)
        return translating(route), route
    language = None if start.source == AUTO else start.source
    served = catalog.recognizer(start.model, language)
    if not served.streams:
        raise Refusal(
            400, f"{served.name} cannot transcribe live; post recordings to /v1/audio/transcriptions"
        )
    speech = served.model.stream(start.chunk_ms, start.sample_rate, source_lang=language)
    if not start.target:
        return speech, None
    route = catalog.route(served.model.source_lang or start.source, start.target)
    text = translating(route)
    return speech.into(text) if route.served.streams else RetranslatedSpeech(speech, text), route


def _input(message: str | bytes, start: Start) -> Any:
    """What to push, or None to finish."""
    if isinstance(message, bytes):
        if start.input == "text":
            raise Refusal(400, "this stream takes text, not binary messages")
        if len(message) % 2:
            raise Refusal(400, "audio must be whole 16-bit samples, but this message has an odd length")
        if len(message) // 2 > limits.MESSAGE_SECONDS * start.sample_rate:
            raise Refusal(413, f"a message can hold at most {limits.MESSAGE_SECONDS} s of audio")
        return np.frombuffer(message, "<i2")
    push = checked(Push, json_object(message))
    if push.type == "finish":
        if push.text:
            raise Refusal(400, 'text goes in a message of its own, with "type": "text"')
        return None
    if start.input == "audio":
        raise Refusal(400, "this stream takes audio, in binary messages")
    if len(push.text) > limits.MESSAGE_CHARACTERS:
        raise Refusal(413, f"a message can hold at most {limits.MESSAGE_CHARACTERS:,} characters")
    return push.text


def _described(update: Update) -> dict[str, Any]:
    fields = {"committed": update.committed, "tentative": update.tentative, "ended": update.ended}
    heard = {"heard": _described(update.heard)} if update.heard else {}
    return fields | {"words": list(map(described, update.words))} | heard


async def _receive(socket: WebSocket, service: Service) -> str | bytes | None:
    """None once the server is stopping."""
    if service.stopping.is_set():
        return None
    receiving, stopping = asyncio.create_task(socket.receive()), asyncio.create_task(service.stopping.wait())
    try:
        await asyncio.wait(
            [receiving, stopping], timeout=limits.SILENT_STREAM_SECONDS, return_when=asyncio.FIRST_COMPLETED
        )
    finally:
        receiving.cancel()
        stopping.cancel()
    if not receiving.done():
        if service.stopping.is_set():
            return None
        raise Refusal(408, f"no message came for {limits.SILENT_STREAM_SECONDS:g} s")
    message = receiving.result()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    return message["bytes"] if message.get("text") is None else message["text"]


async def _say(socket: WebSocket, content: dict[str, Any]) -> None:
    await _send(socket, {"type": "websocket.send", "text": json.dumps(content, ensure_ascii=False)})


async def _send(socket: WebSocket, message: Message) -> None:
    """A client that has stopped reading counts as gone."""
    try:
        async with asyncio.timeout(limits.SILENT_STREAM_SECONDS):
            await socket.send(message)
    except (OSError, RuntimeError):  # The second is uvicorn's, when it has closed the socket itself.
        raise WebSocketDisconnect from None
