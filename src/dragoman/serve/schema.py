"""Describes for OpenAPI the routes that read their own bodies, which FastAPI cannot see into."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

_MEANINGS = {
    400: "The request cannot be used. The message says why.",
    401: "The key is missing or wrong.",
    403: "The key is missing or wrong.",
    404: "There is no such model.",
    408: "The body stopped arriving.",
    413: "The body, text or audio is past its limit.",
    429: "The queue is full.",
    503: "The server is stopping, or has too many connections.",
}


def operation(
    fields: type[BaseModel], media_types: list[str], answer: str, refusals: list[int]
) -> dict[str, Any]:
    """Arguments for a route's decorator."""
    content = {kind: {"schema": fields.model_json_schema()} for kind in media_types}
    return {
        "response_description": answer,
        "responses": {status: {"description": _MEANINGS[status]} for status in refusals},
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }
