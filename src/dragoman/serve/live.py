"""The WebSocket at `/live`: one stream of text or audio, with one answer for each message."""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar

import numpy as np
from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from starlette.types import Message

from dragoman.config.options import SearchOptions
from dragoman.inference.results import OutputWarning, Update
from dragoman.limits import HIGHEST_SAMPLE_RATE, LOWEST_SAMPLE_RATE
from dragoman.serve import limits
from dragoman.serve.reading import Language, Terms, checked, json_object
from dragoman.serve.refusals import Refusal, as_refusal
from dragoman.serve.service import AUTO, Catalog, Route, Service, service_of
from dragoman.text.languages import same_language
from dragoman.text.scripts import written_without_spaces
from dragoman.text.sentences import split_sentences, split_to_fit

if TYPE_CHECKING:
    from dragoman import SpeechStream, TextStream

Input = TypeVar("Input", contravariant=True)
Result = TypeVar("Result")
Pcm = NDArray[np.int16]

_NORMAL, _REFUSED, _RESTARTING = 1000, 1008, 1012
_CLOSE_CODES = {413: 1009, 429: 1013, 500: 1011, 503: 1013}
# Speech may have no full stops, and the work for a push must stay bounded.
_LONGEST_OPEN_SENTENCE = 500

router = APIRouter()
log = logging.getLogger(__name__)


class Start(BaseModel):
    model_config = ConfigDict(extra="forbid")

    type: Literal["start"]
    input: Literal["text", "audio"]
    source: Language = AUTO
    target: Language | None = None
    wait_k: int | None = Field(None, ge=1)
    glossary: Terms = {}
    model: str | None = None
    sample_rate: int = Field(16_000, ge=LOWEST_SAMPLE_RATE, le=HIGHEST_SAMPLE_RATE)
    # A shorter chunk costs much more, and every stream shares one thread.
    chunk_ms: int = Field(320, ge=40, le=1000 * limits.MESSAGE_SECONDS)
    api_key: str | None = None


class Push(BaseModel):
    model_config = ConfigDict(extra="forbid")

    type: Literal["text", "finish"]
    text: str = ""


class Stream(Protocol[Input]):
    def push(self, fragment: Input, /) -> Update: ...

    def finish(self) -> Update: ...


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
                start = checked(Start, fields)
                if start.input == "text":
                    await _converse(socket, service, start, _text_stream, _text_of)
                else:
                    await _converse(
                        socket, service, start, _audio_stream, partial(_samples_of, start.sample_rate)
                    )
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


async def _converse(
    socket: WebSocket,
    service: Service,
    start: Start,
    open_stream: Callable[[Catalog, Start, list[OutputWarning]], Stream[Input]],
    read: Callable[[str | bytes], Input | None],
) -> None:
    """`read` turns a message into what to push, or into None to finish."""

    async def compute(call: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(service.live_thread, call)

    async def answer(kind: str, call: Callable[[], Update]) -> None:
        fields = _update_fields(await compute(call))
        fields |= {"warnings": [vars(each) for each in warnings]} if warnings else {}
        warnings.clear()
        await _say(socket, {"type": kind, **fields})

    warnings: list[OutputWarning] = []
    stream = await compute(partial(open_stream, service.catalog, start, warnings))
    retranslates = isinstance(stream, Retranslation | RetranslatedSpeech)
    await _say(socket, {"type": "ready", "retranslates": retranslates})
    while (message := await _receive(socket, service)) is not None:
        if (fragment := read(message)) is None:
            break
        await answer("update", partial(stream.push, fragment))
    await answer("done", stream.finish)
    await _send(socket, {"type": "websocket.close", "code": _RESTARTING if message is None else _NORMAL})


def _text_stream(
    catalog: Catalog, start: Start, warnings: list[OutputWarning], source: str | None = None
) -> TextStream | Retranslation:
    """It adds its warnings to the list."""
    if not start.target:
        raise Refusal(400, "Invalid request: missing target parameter")
    route = catalog.route(source or start.source, start.target)
    model, options = route.served.model, route.options(start.glossary)
    stream = model.stream(start.wait_k, **options) if route.served.streams else Retranslation(route, options)
    stream.warnings = warnings
    return stream


def _audio_stream(catalog: Catalog, start: Start, warnings: list[OutputWarning]) -> Stream[Pcm]:
    language = None if start.source == AUTO else start.source
    served = catalog.recognizer(start.model, language)
    if not served.streams:
        raise Refusal(
            400, f"{served.name} cannot transcribe live; post recordings to /v1/audio/transcriptions"
        )
    terms = start.glossary or None
    speech = served.model.stream(start.chunk_ms, start.sample_rate, source_lang=language, glossary=terms)
    speech.warnings = warnings
    written = served.model.target_lang
    if not start.target or (written and same_language(written, start.target)):
        return speech
    text = _text_stream(catalog, start, warnings, written or served.model.source_lang)
    return RetranslatedSpeech(speech, text) if isinstance(text, Retranslation) else speech.into(text)


def _text_of(message: str | bytes) -> str | None:
    if isinstance(message, bytes):
        raise Refusal(400, "this stream takes text, not binary messages")
    push = checked(Push, json_object(message))
    if push.type == "finish":
        if push.text:
            raise Refusal(400, 'text goes in a message of its own, with "type": "text"')
        return None
    if len(push.text) > limits.MESSAGE_CHARACTERS:
        raise Refusal(413, f"a message can hold at most {limits.MESSAGE_CHARACTERS:,} characters")
    return push.text


def _samples_of(rate: int, message: str | bytes) -> Pcm | None:
    if isinstance(message, str):
        if _text_of(message) is not None:
            raise Refusal(400, "this stream takes audio, in binary messages")
        return None
    if len(message) % 2:
        raise Refusal(400, "audio must be whole 16-bit samples, but this message has an odd length")
    if len(message) // 2 > limits.MESSAGE_SECONDS * rate:
        raise Refusal(413, f"a message can hold at most {limits.MESSAGE_SECONDS} s of audio")
    return np.frombuffer(message, "<i2")


def _update_fields(update: Update) -> dict[str, object]:
    return {
        "committed": update.committed,
        "tentative": update.tentative,
        "ended": update.ended,
        "words": [each.fields() for each in update.words],
        **({"heard": _update_fields(update.heard)} if update.heard else {}),
    }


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


async def _say(socket: WebSocket, content: dict[str, object]) -> None:
    await _send(socket, {"type": "websocket.send", "text": json.dumps(content, ensure_ascii=False)})


async def _send(socket: WebSocket, message: Message) -> None:
    """A client that has stopped reading counts as gone."""
    try:
        async with asyncio.timeout(limits.SILENT_STREAM_SECONDS):
            await socket.send(message)
    except (OSError, RuntimeError):  # The second is uvicorn's, when it has closed the socket itself.
        raise WebSocketDisconnect from None


class Retranslation:
    """For a model with no `stream()`. The open sentence is translated anew at each push, until it ends."""

    def __init__(self, route: Route, options: SearchOptions):
        self._route, self._options = route, options
        self.warnings: list[OutputWarning] = []
        self._open = ""
        self._space = ""  # before the next sentence

    def push(self, text: str) -> Update:
        served, source, target = self._route
        *lines, rest = (self._open + text).split("\n")
        pieces = [piece for each in split_sentences(rest, source) for piece in split_to_fit(each, _fits)]
        *complete, last = pieces or [""]
        self._open = last + " " * rest[-1:].isspace()
        texts = [*map(str.strip, lines), *complete, last]
        *finals, guess = served.model.translate(texts, **self._options)
        self.warnings += [warning for each in finals for warning in each.warnings]
        committed = ""
        for translation in (each.text for each in finals if each.text):
            committed += self._space + translation
            self._space = "" if written_without_spaces(target) else " "
        return Update(committed, guess.text and self._space + guess.text)

    def finish(self) -> Update:
        return replace(self.push("\n"), ended=True)


class RetranslatedSpeech:
    """Like `SpeechStream.into`, which takes only a model's own stream."""

    def __init__(self, speech: SpeechStream, translation: Retranslation):
        self._speech, self._translation = speech, translation
        self._tentative = ""

    def push(self, samples: Pcm) -> Update:
        return self._translated(self._speech.push(samples))

    def finish(self) -> Update:
        return self._translated(self._speech.finish())

    def _translated(self, heard: Update) -> Update:
        update = Update("", self._tentative)
        if heard.committed or heard.ended:
            update = self._translation.push(heard.committed + "\n" * heard.ended)
        self._tentative = update.tentative
        return replace(update, ended=heard.ended, heard=heard)


def _fits(text: str) -> bool:
    return len(text) <= _LONGEST_OPEN_SENTENCE
