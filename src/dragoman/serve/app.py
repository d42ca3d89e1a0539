"""All the routes, as one application."""

from __future__ import annotations

from typing import Any

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException

import dragoman
from dragoman.errors import InputError
from dragoman.serve import libretranslate, live, openai, pages
from dragoman.serve.refusals import Refusal, error_response
from dragoman.serve.service import Service

_DESCRIPTION = (
    "Translation for LibreTranslate's clients, and transcription for OpenAI's. "
    "If the server has a key, send it as `Authorization: Bearer KEY`. "
    "Live text and audio go through the WebSocket at `/live`, which `docs/serving.md` describes."
)


def create_app(service: Service) -> FastAPI:
    # FastAPI's own pages for the API fetch their scripts from other hosts.
    app = FastAPI(
        title="Dragoman",
        version=dragoman.__version__,
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
    )
    app.state.service = service
    for routes in (libretranslate, openai, live, pages):
        app.include_router(routes.router)
    for kind in (Refusal, InputError, HTTPException, Exception):
        app.add_exception_handler(kind, error_response)
    if service.api_key:
        app.add_middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["*"], allow_headers=["*"])

    @app.get("/health", tags=["Server"], response_description="`status`, and counts of the work in hand.")
    async def health() -> dict[str, Any]:
        """Whether the server is taking work. It needs no key."""
        if service.stopping.is_set():
            raise Refusal(503, "the server is stopping")
        return {
            "status": "ok",
            "translations": service.translations.taken,
            "transcriptions": service.transcriptions.taken,
            "streams": service.streams.taken,
        }

    return app
