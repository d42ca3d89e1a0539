"""`POST /v1/audio/transcriptions` and `GET /v1/models`, as OpenAI's clients know them."""

import asyncio
import json
import math
import shutil
import tempfile
import threading
import zlib
from collections.abc import Collection
from pathlib import Path
from statistics import fmean
from typing import Annotated, BinaryIO, Literal

import numpy as np
from fastapi import APIRouter, Request, UploadFile
from fastapi.responses import JSONResponse, PlainTextResponse, Response
from pydantic import BaseModel, BeforeValidator, Field

from dragoman.audio.decoding import Clip, Samples, audio_blocks
from dragoman.documents.subtitles import pieces_of, srt, vtt
from dragoman.errors import InputError
from dragoman.inference.results import Transcript, Word
from dragoman.inference.speech.phrases import phrases
from dragoman.serve import limits
from dragoman.serve.reading import Language, checked, post, request_fields, while_connected
from dragoman.serve.refusals import Refusal
from dragoman.serve.service import AUTO, UNNAMED, Served, ServedRecognizer, Service, service_of

_LEAST_CONFIDENCE = 1e-4  # confidences are rounded to this

router = APIRouter(prefix="/v1", tags=["OpenAI"])

Granularities = Annotated[
    list[Literal["word", "segment"]],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
]


class TranscriptionRequest(BaseModel):
    file: UploadFile = Field(description="The recording.")
    model: str | None = Field(None, description="From /v1/models. It matters only if there are several.")
    language: Language | None = Field(None, description="The code of the language spoken.")
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    timestamp_granularities: Granularities = Field(["word", "segment"], description="For `verbose_json`.")
    stream: bool = Field(False, description="Answer with server-sent events, once the text is complete.")


@post(
    router,
    "/audio/transcriptions",
    TranscriptionRequest,
    ["multipart/form-data"],
    "The transcript, in the form that was asked for.",
    [400, 401, 404, 408, 413, 429, 503],
)
async def transcribe(request: Request) -> Response:
    """Transcribe a recording."""
    service = service_of(request)
    service.check_access(request)
    with service.transcriptions.one():
        async with request_fields(request, limits.AUDIO_BODY_BYTES, json=False) as fields:
            if isinstance(fields.get("file"), str):
                raise Refusal(
                    400, "file must be the recording itself, as with curl -F file=@call.wav", "file"
                )
            asked = checked(TranscriptionRequest, fields)
            return await while_connected(request, _transcribed(asked, service))


@router.get("/models", response_description="A list in `data`: `id`, `task`, and whether it `streams`.")
async def list_models(request: Request) -> dict[str, object]:
    """The models being served."""
    service = service_of(request)
    service.check_access(request)
    catalog = service.catalog
    return {
        "object": "list",
        "data": [_model_fields(each, catalog.since) for each in catalog.models.values()],
    }


@router.get("/models/{name}", include_in_schema=False)
async def show_model(request: Request, name: str) -> dict[str, object]:
    service = service_of(request)
    service.check_access(request)
    if name not in service.catalog.models:
        raise Refusal(404, "there is no such model; /v1/models lists them", "model")
    return _model_fields(service.catalog.models[name], service.catalog.since)


def _model_fields(served: Served, since: int) -> dict[str, object]:
    fields = {"id": served.name, "object": "model", "created": since, "owned_by": "dragoman"}
    fields |= {"task": served.model.task, "streams": served.streams}
    if isinstance(served, ServedRecognizer):
        fields |= {"language": served.model.source_lang, "sample_rate": served.model.sample_rate}
        fields |= {"target_language": served.model.target_lang} if served.model.target_lang else {}
    return fields


async def _transcribed(asked: TranscriptionRequest, service: Service) -> Response:
    language = None if asked.language == AUTO else asked.language
    served = service.catalog.recognizer(asked.model, language)
    abandoned = threading.Event()
    try:
        samples = await asyncio.get_running_loop().run_in_executor(
            service.decoding_threads, _decode, asked.file.file, served.model.sample_rate, abandoned
        )
    finally:
        abandoned.set()
    [transcript] = await served.queue.run([samples], source_lang=language)
    if asked.stream:
        return _event_response(transcript)
    if asked.response_format == "verbose_json":
        model = served.model
        spoken = model.target_lang or model.source_lang or language or transcript.language or UNNAMED
        return await asyncio.to_thread(verbose_response, transcript, spoken, asked.timestamp_granularities)
    return await asyncio.to_thread(_plain_response, transcript, asked.response_format)


def _decode(upload: BinaryIO, rate: int, abandoned: threading.Event) -> Samples:
    """An upload is only ever read as audio, and its name is never used."""
    blocks, length = [np.zeros(0, np.float32)], 0
    with tempfile.TemporaryDirectory(prefix="dragoman-") as folder:
        path = Path(folder, "upload")
        with path.open("wb") as file:
            shutil.copyfileobj(upload, file)
        try:
            # A small file can hold hours, whatever its header says, so the length is checked as it grows.
            for block in audio_blocks(Clip(str(path)), rate):
                blocks.append(block)
                length += len(block)
                if length > limits.AUDIO_SECONDS * rate:
                    raise Refusal(
                        413, f"the audio is longer than the limit of {limits.AUDIO_SECONDS:,} s", "file"
                    )
                if abandoned.is_set():
                    break
        except InputError as error:
            raise Refusal(400, f"the file cannot be used: {error.cause}", "file") from None
    return np.concatenate(blocks)


def _plain_response(transcript: Transcript, form: str) -> Response:
    if form == "json":
        return JSONResponse({"text": transcript.text})
    if form == "text":
        return PlainTextResponse(transcript.text + "\n")
    pieces = pieces_of(transcript.text, transcript.words)
    if form == "srt":
        return PlainTextResponse("".join(srt(pieces)))
    return Response("".join(vtt(pieces)), media_type="text/vtt")


def verbose_response(transcript: Transcript, language: str, granularities: Collection[str]) -> Response:
    answer: dict[str, object] = {
        "task": "transcribe",
        "language": language,
        "duration": round(transcript.seconds, 3),
        "text": transcript.text,
    }
    if "segment" in granularities:
        answer["segments"] = [_segment(number, *each) for number, each in enumerate(phrases(transcript))]
    if "word" in granularities:
        answer["words"] = [each.fields() for each in transcript.words]
    return JSONResponse(answer)


def _event_response(transcript: Transcript) -> Response:
    """For a client that asks for a stream. The whole text is its one step."""
    sent = [
        {"type": "transcript.text.delta", "delta": transcript.text},
        {"type": "transcript.text.done", "text": transcript.text},
    ]
    return Response("".join(f"data: {json.dumps(each)}\n\n" for each in sent), media_type="text/event-stream")


def _segment(number: int, text: str, words: list[Word]) -> dict[str, object]:
    return {
        "id": number,
        "start": words[0].start,
        "end": words[-1].end,
        "text": text,
        "avg_logprob": round(fmean(math.log(max(each.confidence, _LEAST_CONFIDENCE)) for each in words), 4),
        "compression_ratio": round(len(text.encode()) / len(zlib.compress(text.encode())), 4),
        # Typed clients require these, which describe Whisper's own decoding.
        "seek": 0,
        "tokens": [],
        "temperature": 0.0,
        "no_speech_prob": 0.0,
    }
