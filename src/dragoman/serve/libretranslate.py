"""`POST /translate` and `GET /languages`, as LibreTranslate's clients know them."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from dragoman.documents.document import read_plain
from dragoman.documents.html import read_fragment
from dragoman.documents.segments import Part, Segments, render
from dragoman.serve import limits
from dragoman.serve.reading import Language, Terms, checked, post, request_fields, while_connected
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
    glossary: Terms = Field(
        {}, description="Terms and their translations. A term with null is kept as it is."
    )
    api_key: str | None = Field(None, description="If the server has one. It can also be a bearer token.")


@post(
    router,
    "/translate",
    TranslationRequest,
    ["application/json", "application/x-www-form-urlencoded", "multipart/form-data"],
    "`translatedText`; `alternatives` if asked for; `detectedLanguage` with `auto`; any `warnings`. "
    "Lists if `q` is one.",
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
        versions, warnings = await while_connected(request, _translated(asked, route))
    answer: dict[str, Sequence[object]] = {"translatedText": [each[0] for each in versions]}
    if asked.alternatives:
        answer["alternatives"] = [each[1:] for each in versions]
    if any(warnings):
        answer["warnings"] = warnings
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


async def _translated(asked: TranslationRequest, route: Route) -> tuple[list[list[str]], Sequence[object]]:
    """For each text, its best translation and then the alternatives; and its warnings."""
    sources = [asked.q] if isinstance(asked.q, str) else asked.q
    if sum(map(len, sources)) > limits.TEXT_CHARACTERS:
        raise Refusal(413, f"q is longer than the limit of {limits.TEXT_CHARACTERS:,} characters")
    _check_count(len(sources))
    segments, is_html = Segments("q", route.source, route.target), asked.format == "html"
    read = read_fragment if is_html else read_plain
    reading = ((read(source, segments), len(segments.texts)) for source in sources)
    parts = await asyncio.to_thread(list, reading) if is_html else list(reading)
    texts = list(dict.fromkeys(segments.texts))
    _check_count(len(texts))
    n_best = asked.alternatives + 1 if asked.alternatives else None
    results = await route.served.queue.run(texts, n_best=n_best, **route.options(asked.glossary))
    found = list(map(dict(zip(texts, results, strict=True)).__getitem__, segments.texts))
    versions = _versions([document for document, _ in parts], found, n_best or 1)
    warnings = [
        [vars(warning) for each in found[start:stop] for warning in each.warnings]
        for start, stop in pairwise([0, *(end for _, end in parts)])
    ]
    return await asyncio.to_thread(list, versions) if is_html else list(versions), warnings


def _check_count(texts: int) -> None:
    if texts > limits.TEXTS:
        raise Refusal(413, f"q holds more than the limit of {limits.TEXTS:,} texts or lines")


def _versions(documents: list[Part], results: list[Translation], count: int) -> Iterator[list[str]]:
    """A document's second version has the second translation of each of its texts, and so on."""
    ranked = [[each.text for each in result.alternatives or [result]] for result in results]
    choices = [[found[rank if rank < len(found) else 0] for found in ranked] for rank in range(count)]
    for document in documents:
        yield list(dict.fromkeys(render(document, texts) for texts in choices))


@cache
def _name_of(code: str) -> str:
    variety = standard(code).partition("-")[2]
    name = "Unnamed language" if code == UNNAMED else english_name(code)
    return f"{name} ({variety})" if variety else name
