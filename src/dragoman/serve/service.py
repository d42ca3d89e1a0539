"""What all requests share: the models, the key, the threads, and the count of work in hand."""

from __future__ import annotations

import asyncio
import hmac
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from dragoman.serve import limits
from dragoman.serve.catalog import Catalog
from dragoman.serve.refusals import Refusal

if TYPE_CHECKING:
    from dragoman.serve.catalog import Model

_DECODING_THREADS = 2


class Slots:
    """Room for so many requests of one kind. One more is refused, and never kept waiting."""

    def __init__(self, kind: str, most: int, stopping: asyncio.Event):
        self._kind, self._most, self._stopping = kind, most, stopping
        self.taken = 0

    @contextmanager
    def one(self) -> Iterator[None]:
        if self._stopping.is_set():
            raise Refusal(503, "the server is stopping")
        if self.taken >= self._most:
            raise Refusal(429, f"the server is at its limit of {self._most} {self._kind}; try again shortly")
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1


class Service:
    def __init__(self, models: Sequence[tuple[str, Model]], api_key: str | None = None):
        """`models` are loaded, and each comes with the path or id that it was given by."""
        self.catalog, self.api_key = Catalog(models), api_key
        self.stopping = asyncio.Event()
        self.translations = Slots("translations", limits.TRANSLATIONS, self.stopping)
        self.transcriptions = Slots("transcriptions", limits.TRANSCRIPTIONS, self.stopping)
        self.streams = Slots("streams", limits.STREAMS, self.stopping)
        self.decoding_threads = ThreadPoolExecutor(_DECODING_THREADS, "dragoman-audio")
        # Apart from the models' own threads, so that captions do not wait for a long recording.
        self.live_thread = ThreadPoolExecutor(1, "dragoman-live")

    def check_access(self, connection: HTTPConnection, key_in_fields: object = None) -> None:
        if self.api_key is None:
            if _is_from_other_site(connection):
                raise Refusal(403, "pages from other sites can use this server only if it has an API key")
            return
        scheme, _, token = connection.headers.get("authorization", "").partition(" ")
        offered = [token.strip() if scheme.lower() == "bearer" else None, key_in_fields]
        keys = [each.encode() for each in offered if each and isinstance(each, str)]
        if not any(hmac.compare_digest(each, self.api_key.encode()) for each in keys):
            raise Refusal(401, "Invalid API key" if keys else "this server needs an API key")

    def close(self) -> None:
        for served in self.catalog.models.values():
            served.queue.close()
        self.decoding_threads.shutdown()
        self.live_thread.shutdown()


def service_of(connection: HTTPConnection) -> Service:
    return connection.app.state.service


def _is_from_other_site(connection: HTTPConnection) -> bool:
    """A browser lets any page post to localhost. Extensions and desktop apps have schemes of their own."""
    origin = connection.headers.get("origin", "")
    try:
        parts = urlsplit(origin)
    except ValueError:
        return True
    return origin == "null" or (
        parts.scheme in ("http", "https") and parts.netloc != connection.headers.get("host")
    )
