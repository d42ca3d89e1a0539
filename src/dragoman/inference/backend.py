"""What every loaded model has: a back end that runs it, and checks on what a program passes in. No torch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Generic, Self, TypeVar

from dragoman import limits
from dragoman.config.options import SearchOptions
from dragoman.config.schema import SearchConfig
from dragoman.config.settings import flatten, to_recipe
from dragoman.errors import InputError
from dragoman.folder.config import Described, Description, SpeechConfig, TranslationConfig
from dragoman.text.lines import clean

Member = TypeVar("Member", bound=Described[TranslationConfig | SpeechConfig], covariant=True)
Held = TypeVar("Held", bound=Described[Description], covariant=True)


class LoadedModel(Generic[Held]):
    """From `dragoman.load`. It keeps no state between calls."""

    def __init__(self, model: Held):
        self._model = model


def model_of(loaded: LoadedModel[Held]) -> Held:
    """For the rest of the toolkit. What a loaded model holds is no part of the public interface."""
    return loaded._model


@dataclass(frozen=True)
class Backend(Generic[Member]):
    """Runs one kind of model under one call's options. The models of an ensemble count equally."""

    models: Sequence[Member]
    config: SearchConfig
    n_best: int = 1
    alternatives: bool = False  # whether the caller asked for n-best, if only for one
    batch_size: int | None = None

    @classmethod
    def of(cls, model: Member) -> Self:  # type: ignore[misc]
        """With the settings that the model stores."""
        return cls([model], model.config.search)

    @property
    def model(self) -> Member:
        """The first, which supplies the settings that a call leaves out."""
        return self.models[0]

    @property
    def width(self) -> int:
        return max(self.config.beam, self.n_best)

    def with_options(self, options: SearchOptions) -> Self:
        n_best, batch_size = options.get("n_best"), options.get("batch_size")
        check_count("n-best", n_best, limits.BEAM)
        check_count("the batch size", batch_size)
        model = self.model.with_languages(options.get("source_lang"), options.get("target_lang"))
        config = model.config.search
        if changes := {
            key: value
            for key, value in options.items()
            if key in SearchConfig.model_fields and value is not None
        }:
            config = to_recipe(flatten({"search": config.model_dump() | changes})).search
        languages = model.config.source_lang, model.config.target_lang
        members = [each.with_languages(*languages) for each in self._members(options.get("ensemble") or ())]
        return replace(
            self,
            models=[model, *members],
            config=config,
            n_best=n_best or 1,
            alternatives=bool(n_best),
            batch_size=batch_size,
        )

    def with_settings(self, **changes: float) -> Self:
        return replace(self, config=self.config.model_copy(update=changes))

    def greedy(self) -> Self:
        return replace(self.with_settings(beam=1), n_best=1)

    def _members(self, ensemble: object) -> Iterator[Member]:
        for each in ensemble if isinstance(ensemble, Sequence) else [None]:
            if not isinstance(each, LoadedModel) or each._model.config.task != self.model.config.task:
                raise InputError("an ensemble is a list of models from dragoman.load, all for the same task")
            if not isinstance(each._model, type(self.model)):
                raise InputError("the models of an ensemble must be of one kind")
            yield each._model


def check_count(name: str, value: int | None, most: int = 10**9) -> None:
    if value is not None and not (isinstance(value, Integral) and 1 <= value <= most):
        raise InputError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}")


def checked_texts(texts: str | Iterable[str], *, indented: bool = False) -> Iterator[str]:
    for number, text in enumerate([texts] if isinstance(texts, str) else texts, start=1):
        check_text(text, f"text {number}")
        yield text.rstrip() if indented else clean(text)


def check_text(text: object, name: str) -> None:
    if not isinstance(text, str):
        raise InputError(f"{name} is a {type(text).__name__}, not a string")
    if len(text) > limits.LINE_CHARACTERS:
        raise InputError(f"{name} is longer than the limit of {limits.LINE_CHARACTERS:,} characters")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{name} holds half of a surrogate pair, so it is not valid Unicode") from None


def check_open(finished: bool) -> None:
    if finished:
        raise InputError("this stream has finished; start another with stream()")
