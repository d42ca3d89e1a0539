"""What translating and transcribing share: one call's search."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

from dragoman.config.schema import SearchConfig
from dragoman.decoding.beam import NO_PREFIX, BeamSearch, Prefix
from dragoman.decoding.hypotheses import Hypothesis
from dragoman.decoding.scorers import DecoderScorer, NoRepeatScorer, Scorer
from dragoman.errors import InputError
from dragoman.folder.model import StoredLanguageModel, StoredModel
from dragoman.inference.language_model import LanguageModel
from dragoman.inference.options import search_config

Model = TypeVar("Model", bound=StoredModel[Any, Any])

_SHARE_TOKENIZER = "train it with --set tokenizer.from=MODEL"


@dataclass(frozen=True)
class Search(Generic[Model]):
    """The models of an ensemble count equally. The first supplies the settings that are left out."""

    models: Sequence[Model]
    config: SearchConfig
    lm: StoredLanguageModel | None = None
    n_best: int = 1
    batch_size: int | None = None

    @classmethod
    def checked(
        cls,
        model: Model,
        ensemble: Any,
        lm: Any,
        n_best: int | None,
        batch_size: int | None,
        source_lang: str | None = None,
        target_lang: str | None = None,
        **settings: Any,
    ) -> Self:
        """From the arguments of `translate` or `transcribe`."""
        given = {key: value for key, value in settings.items() if value is not None}
        config = search_config(model.config.search, n_best, batch_size, given)
        members: list[Any] = (
            [getattr(each, "_model", None) for each in ensemble] if isinstance(ensemble, Sequence) else []
        )
        if not isinstance(ensemble, Sequence) or not all(type(each) is type(model) for each in members):
            raise InputError("an ensemble is a list of models from dragoman.load, all for the same task")
        if not isinstance(lm, LanguageModel | None):
            raise InputError("lm takes a language model from dragoman.load; `train --text` makes one")
        if "lm_weight" in given and not lm:
            raise InputError("--lm-weight needs a language model; give one with --lm")
        if given.get("ctc_weight") and getattr(model.config, "whisper", None):
            raise InputError("Whisper has no CTC layer, so --ctc-weight does not apply")
        if model.config.export and config.ctc_weight < 1:
            raise InputError("an exported recogniser has no decoder, so --ctc-weight can only be 1")
        model = model.with_languages(source_lang, target_lang)
        members = [
            each.with_languages(model.config.source_lang, model.config.target_lang) for each in members
        ]
        search = cls([model, *members], config, lm._model if lm else None, n_best or 1, batch_size)
        search._check_models()
        return search

    @property
    def width(self) -> int:
        return max(self.config.beam, self.n_best)

    def decoders(self, share: float = 1.0) -> list[DecoderScorer]:
        weight = share / len(self.models)
        return [DecoderScorer(model.network, weight, self.config.temperature) for model in self.models]

    def language_models(self) -> list[DecoderScorer]:
        """The one that is in use, or none."""
        weight, temperature = self.config.lm_weight, self.config.temperature
        return [DecoderScorer(self.lm.network, weight, temperature)] if self.lm and weight else []

    def length_limit(self, size: int, slack: int) -> int:
        """The most tokens, end mark included, for an input of this size."""
        tables = [each.network.longest_output for each in (*self.models, self.lm) if each]
        return min([self.config.length_limit(size, slack), *filter(None, tables)])

    def run(
        self,
        scorers: Sequence[tuple[Scorer, Any]],
        sizes: Sequence[int],
        slack: int,
        shortest: int,
        prefix: Prefix = NO_PREFIX,
        *,
        live: bool = False,
    ) -> list[list[Hypothesis]]:
        """Search a batch with these scorers, each with its starting state.

        The length ratios refer to `sizes`. `slack` and `shortest` are in tokens. A `live` search has no
        say over what it has committed, so `min_length` and `no_repeat_ngram` do not apply to it.
        """
        config, model = self.config, self.models[0]
        target = model.tokenizers.target
        if config.no_repeat_ngram and not live:
            blocker = NoRepeatScorer(config.no_repeat_ngram, target.size)
            scorers = [*scorers, (blocker, blocker.start())]
        beam = BeamSearch(
            [scorer for scorer, _ in scorers],
            target.bos_id,
            target.eos_id,
            beam=self.width,
            n_best=self.n_best,
            length_penalty=config.length_penalty,
            banned_ids=list(model.banned_ids),
            key=tuple if self.n_best == 1 else model.text_of,
            device=model.network.device,
        )
        shortest = max(shortest, 0 if live else config.min_length)
        return beam(
            [state for _, state in scorers],
            [self.length_limit(size, slack) for size in sizes],
            [max(shortest, int(config.min_length_ratio * size)) for size in sizes],
            prefix,
        )

    def greedy(self) -> Self:
        return replace(self, config=self.config.model_copy(update={"beam": 1}), n_best=1)

    def _check_models(self) -> None:
        model, *members = self.models
        source, target = model.tokenizers.source.fingerprint, model.tokenizers.target.fingerprint
        for other in members:
            if (other.tokenizers.source.fingerprint, other.tokenizers.target.fingerprint) != (source, target):
                raise InputError(f"an ensemble needs the same tokenizer throughout; {_SHARE_TOKENIZER}")
            if getattr(other.config, "features", None) != getattr(model.config, "features", None):
                raise InputError("an ensemble needs the same `features` settings throughout")
            if type(other.network) is not type(model.network):
                raise InputError("the models of an ensemble must be of one kind")
        if self.lm and self.lm.tokenizers.target.fingerprint != target:
            raise InputError(f"the language model has another tokenizer than the model; {_SHARE_TOKENIZER}")
        if any(each and each.network.device != model.network.device for each in (*members, self.lm)):
            raise InputError("the models of one search must be on the same device")
