"""`POST /v1/audio/transcriptions` and `GET /v1/models`, as OpenAI's clients know them."""

from __future__ import annotations

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, UploadFile
from fastapi.responses import Response
from pydantic import BaseModel, BeforeValidator, Field

from dragoman.serve import limits, transcripts
from dragoman.serve.catalog import AUTO, UNNAMED, Served
from dragoman.serve.reading import Language, checked, request_fields, while_connected
from dragoman.serve.refusals import Refusal
from dragoman.serve.schema import operation
from dragoman.serve.service import Service, service_of
from dragoman.serve.uploads import decoded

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


@router.post(
    "/audio/transcriptions",
    **operation(
        TranscriptionRequest,
        ["multipart/form-data"],
        "The transcript, in the form that was asked for.",
        [400, 401, 404, 408, 413, 429, 503],
    ),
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
async def list_models(request: Request) -> dict[str, Any]:
    """The models being served."""
    service = service_of(request)
    service.check_access(request)
    return {"object": "list", "data": list(map(_described, service.catalog.models.values()))}


@router.get("/models/{name}", include_in_schema=False)
async def show_model(request: Request, name: str) -> dict[str, Any]:
    service = service_of(request)
    service.check_access(request)
    if name not in service.catalog.models:
        raise Refusal(404, "there is no such model; /v1/models lists them", "model")
    return _described(service.catalog.models[name])


async def _transcribed(asked: TranscriptionRequest, service: Service) -> Response:
    language = None if asked.language == AUTO else asked.language
    served = service.catalog.recognizer(asked.model, language)
    samples = await decoded(asked.file.file, served.model.sample_rate, service.decoding_threads)
    [transcript] = await served.queue.run([samples], source_lang=language)
    if asked.stream:
        return transcripts.events(transcript)
    if asked.response_format == "verbose_json":
        spoken = served.model.source_lang or language or UNNAMED
        return await asyncio.to_thread(transcripts.verbose, transcript, spoken, asked.timestamp_granularities)
    return await asyncio.to_thread(transcripts.plain, transcript, asked.response_format)


def _described(served: Served) -> dict[str, Any]:
    model = served.model
    fields = {"id": served.name, "object": "model", "created": served.since, "owned_by": "dragoman"}
    fields |= {"task": model.task, "streams": served.streams}
    if model.task == "speech":
        fields |= {"language": model.source_lang, "sample_rate": model.sample_rate}
    return fields
