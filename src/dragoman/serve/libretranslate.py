"""`POST /translate` and `GET /languages`, as LibreTranslate's clients know them."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Literal

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from dragoman.serve import limits
from dragoman.serve.documents import Html, PlainText
from dragoman.serve.reading import Language, checked, post, request_fields, while_connected
from dragoman.serve.refusals import Refusal
from dragoman.serve.service import AUTO, UNNAMED, Route, service_of
from dragoman.text.languages import english_name, standard

if TYPE_CHECKING:
    from dragoman import Translation

router = APIRouter(tags=["LibreTranslate"])


class TranslationRequest(BaseModel):
    q: str | list[str] = Field(description="A text, or a list of them.")
    source: Language = Field(AUTO, description="A code. `auto` is the one source that the target has here.")
    target: Language = Field(description="A code from /languages.")
    format: Literal["text", "html"] = Field("text", description="With `html`, markup is kept.")
    alternatives: int = Field(0, ge=0, le=limits.ALTERNATIVES, description="How many other translations.")
    api_key: str | None = Field(None, description="If the server has one. It can also be a bearer token.")


@post(
    router,
    "/translate",
    TranslationRequest,
    ["application/json", "application/x-www-form-urlencoded", "multipart/form-data"],
    "`translatedText`; `alternatives` if asked for; `detectedLanguage` with `auto`. Lists if `q` is one.",
    [400, 403, 408, 413, 429, 503],
)
async def translate(request: Request) -> JSONResponse:
    """Translate text or HTML."""
    service = service_of(request)
    async with request_fields(request, limits.TEXT_BODY_BYTES, json=True) as fields:
        service.check_access(request, fields.get("api_key"))
        asked = checked(TranslationRequest, fields)
    route = service.catalog.route(asked.source, asked.target)
    with service.translations.one():
        versions = await while_connected(request, _translated(asked, route))
    answer: dict[str, Sequence[object]] = {"translatedText": [each[0] for each in versions]}
    if asked.alternatives:
        answer["alternatives"] = [each[1:] for each in versions]
    if asked.source == AUTO:
        # The language follows from the models, and the text played no part.
        answer["detectedLanguage"] = [{"confidence": 0, "language": route.source or UNNAMED}] * len(versions)
    return JSONResponse(
        {key: each[0] for key, each in answer.items()} if isinstance(asked.q, str) else answer
    )


@router.get("/languages", response_description="A list of objects with `code`, `name` and `targets`.")
def list_languages(request: Request) -> JSONResponse:
    """The languages, and what each can be translated into. It needs no key."""
    targets = service_of(request).catalog.targets
    return JSONResponse(
        [{"code": code, "name": _name_of(code), "targets": targets[code]} for code in targets]
    )


async def _translated(asked: TranslationRequest, route: Route) -> list[list[str]]:
    """For each text, its best translation and then the alternatives."""
    sources = [asked.q] if isinstance(asked.q, str) else asked.q
    if sum(map(len, sources)) > limits.TEXT_CHARACTERS:
        raise Refusal(413, f"q is longer than the limit of {limits.TEXT_CHARACTERS:,} characters")
    _check_count(len(sources))
    documents: Sequence[Html | PlainText]
    if asked.format == "html":
        documents = await asyncio.to_thread(list, map(Html, sources))
    else:
        documents = list(map(PlainText, sources))
    texts = list(dict.fromkeys(text for each in documents for text in each.texts))
    _check_count(len(texts))
    n_best = asked.alternatives + 1 if asked.alternatives else None
    results = await route.served.queue.run(
        texts, n_best=n_best, source_lang=route.source, target_lang=route.target
    )
    if asked.format == "html":
        return await asyncio.to_thread(_versions, documents, texts, results, n_best or 1)
    return _versions(documents, texts, results, n_best or 1)


def _check_count(texts: int) -> None:
    if texts > limits.TEXTS:
        raise Refusal(413, f"q holds more than the limit of {limits.TEXTS:,} texts or lines")


def _versions(
    documents: Sequence[Html | PlainText], texts: list[str], results: list[Translation], count: int
) -> list[list[str]]:
    """A document's second version has the second translation of each of its texts, and so on."""
    ranked = [[each.text for each in result.alternatives or [result]] for result in results]
    choices = [
        {text: found[rank if rank < len(found) else 0] for text, found in zip(texts, ranked, strict=True)}
        for rank in range(count)
    ]
    return [list(dict.fromkeys(map(each.translated, choices))) for each in documents]


@cache
def _name_of(code: str) -> str:
    variety = standard(code).partition("-")[2]
    name = "Unnamed language" if code == UNNAMED else english_name(code)
    return f"{name} ({variety})" if variety else name
