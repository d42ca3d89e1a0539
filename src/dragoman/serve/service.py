"""What all requests share: the models, which of them a request gets, the key, and the work in hand."""

from __future__ import annotations

import asyncio
import hmac
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeGuard
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from dragoman.config.options import SearchOptions
from dragoman.errors import InputError
from dragoman.serve import limits
from dragoman.serve.batching import Batcher
from dragoman.serve.refusals import Refusal
from dragoman.text.languages import broader, compatible, standard

if TYPE_CHECKING:
    from dragoman import LanguageModel, Recognizer, Translator

    Model = Translator | Recognizer | LanguageModel

AUTO = "auto"
UNNAMED = "und"  # ISO 639's code for a language that is not known
_BATCH_CHARACTERS = 4_000
_BATCH_SECONDS = 120
_OPENAI_MODELS = ("whisper", "gpt-")
_LANGUAGES_SHOWN = 8
_DECODING_THREADS = 2


class ServedTranslator:
    def __init__(self, name: str, model: Translator):
        self.name, self.model = name, model
        self.queue = Batcher(model.translate, _BATCH_CHARACTERS, limits.QUEUED_CHARACTERS)
        source, target = model.directions[0]
        self.streams = _opens(partial(model.stream, source_lang=source, target_lang=target))


class ServedRecognizer:
    def __init__(self, name: str, model: Recognizer):
        self.name, self.model = name, model
        rate = model.sample_rate
        transcribe = partial(model.transcribe, sample_rate=rate)
        self.queue = Batcher(transcribe, _BATCH_SECONDS * rate, limits.QUEUED_SECONDS * rate)
        self.streams = _opens(model.stream)


Served = ServedTranslator | ServedRecognizer


class Route(NamedTuple):
    """A translator, and one of its directions in its own codes."""

    served: ServedTranslator
    source: str | None
    target: str | None

    def options(self, glossary: Mapping[str, str | None]) -> SearchOptions:
        """A request's glossary is a mapping, so it can name no file."""
        return {"source_lang": self.source, "target_lang": self.target, "glossary": glossary or None}


class Catalog:
    """Where several models could answer, the first that was given does."""

    def __init__(self, models: Sequence[tuple[str, Model]]):
        self.since = int(time.time())
        self.models: dict[str, Served] = {}
        self._routes: dict[tuple[str | None, str | None], Route] = {}
        for given, model in models:
            name = _name_for(given, self.models)
            if _is_translator(model):
                served = self.models[name] = ServedTranslator(name, model)
                for direction in model.directions:
                    self._routes.setdefault(direction, Route(served, *direction))
            elif _is_recognizer(model):
                self.models[name] = ServedRecognizer(name, model)
            else:
                cause = "this is a language model; only translators and recognisers are served"
                raise InputError(cause, given)
        self.targets: dict[str, list[str]] = {}
        for source, target in self._routes:
            self.targets.setdefault(source or UNNAMED, []).append(target or UNNAMED)
            self.targets.setdefault(target or UNNAMED, [])
        self._codes: dict[str, list[str]] = {}
        for code in self.targets:
            self._codes.setdefault(broader(code), []).append(code)

    def route(self, source: str, target: str) -> Route:
        """No language is detected: `auto` is for a target that only one source leads to."""
        if not self._routes:
            raise Refusal(400, "this server has no translation model")
        candidates = [*self.targets, None] if source == AUTO else self._meanings(source)
        for into in self._meanings(target):
            routes = [self._routes[each, into] for each in candidates if (each, into) in self._routes]
            sources = sorted({broader(each.source or UNNAMED) for each in routes})
            if source == AUTO and len(sources) > 1:
                message = f"languages are not detected, so name the source: {_some(sources)}"
                raise Refusal(400, message, "source")
            if routes:
                return routes[0]
        pairs = (f"{one or UNNAMED} to {other or UNNAMED}" for one, other in self._routes)
        raise Refusal(400, f"{source} to {target} is not supported; this server translates {_some(pairs)}")

    def recognizer(self, name: str | None, language: str | None) -> ServedRecognizer:
        """A name only chooses among the recognisers. Many clients can send none but OpenAI's."""
        found = [each for each in self.models.values() if isinstance(each, ServedRecognizer)]
        if not found:
            raise Refusal(400, "this server has no speech model")
        if named := [each for each in found if each.name == name]:
            return named[0]
        if name and len(found) > 1 and not name.startswith(_OPENAI_MODELS):
            names = ", ".join(each.name for each in found)
            raise Refusal(404, f"there is no such speech model; this server has {names}", "model")
        # A speech translator answers only to its name, or if there is nothing else.
        found = [each for each in found if not each.model.target_lang] or found
        if not language:
            return found[0]
        # If none fits, the first says what it knows.
        meanings = [broader(language), UNNAMED]
        fitting = (
            each for code in meanings for each in found if broader(each.model.source_lang or UNNAMED) == code
        )
        return next(fitting, found[0])

    def _meanings(self, asked: str) -> list[str | None]:
        """The models' codes that this one may mean, nearest first. An unnamed language may be any."""
        codes = self._codes.get(broader(asked), [])
        return [
            *sorted(codes, key=lambda code: (standard(code) != standard(asked), not compatible(code, asked))),
            None,
        ]


# By `task`, since importing the classes would import torch.
def _is_translator(model: Model) -> TypeGuard[Translator]:
    return model.task == "translation"


def _is_recognizer(model: Model) -> TypeGuard[Recognizer]:
    return model.task == "speech"


def _opens(stream: Callable[[], object]) -> bool:
    try:
        stream()
    except InputError:
        return False
    return True


def _name_for(given: str, taken: Collection[str]) -> str:
    """The folder's name, or its run's. The rest of the path is no business of clients."""
    path = Path(os.path.abspath(given))  # noqa: PTH100
    name = (path.parent.name if path.name == "model" else path.name) or "model"
    name = name.encode(errors="replace").decode()
    return next(
        each for number in count(1) if (each := f"{name}-{number}" if number > 1 else name) not in taken
    )


def _some(names: Iterable[str]) -> str:
    first = list(islice(names, _LANGUAGES_SHOWN + 1))
    more = " and more, which /languages lists" if len(first) > _LANGUAGES_SHOWN else ""
    return ", ".join(first[:_LANGUAGES_SHOWN]) + more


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
