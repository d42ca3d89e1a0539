"""The back ends that use our own beam search. This is where the search's settings take effect."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from torch import Tensor

from dragoman.config.options import SearchOptions
from dragoman.decoding.beam import NO_PREFIX, BeamSearch, Prefix
from dragoman.decoding.hypotheses import Hypothesis
from dragoman.decoding.scorers import DecoderScorer, NoRepeatScorer, Scorer
from dragoman.errors import InputError
from dragoman.folder.config import SpeechConfig, TranslationConfig
from dragoman.folder.model import Model, Runnable, StoredLanguageModel
from dragoman.inference.backend import Backend, model_of
from dragoman.inference.language_model import LanguageModel

Searched = TypeVar("Searched", bound=Model[TranslationConfig | SpeechConfig, Runnable], covariant=True)
# A scorer, with its state.
Started = tuple[Scorer, object]

_SHARE_TOKENIZER = "train it with --set tokenizer.from=MODEL"


@dataclass(frozen=True)
class Search(Backend[Searched]):
    lm: StoredLanguageModel | None = None

    def with_options(self, options: SearchOptions) -> Self:
        lm = options.get("lm")
        if not isinstance(lm, LanguageModel | None):
            raise InputError("lm takes a language model from dragoman.load; `train --text` makes one")
        if options.get("lm_weight") is not None and not lm:
            raise InputError("--lm-weight needs a language model; give one with --lm")
        search = replace(super().with_options(options), lm=model_of(lm) if lm else None)
        search._check()
        return search

    def decoders(self, share: float = 1.0) -> list[DecoderScorer]:
        """One for each model, if they have any."""
        weight, temperature = share / len(self.models), self.config.temperature
        return [DecoderScorer(model.decoder, weight, temperature) for model in self.models if model.decoder]

    def language_models(self) -> list[DecoderScorer]:
        """The one that is in use, or none."""
        weight, temperature = self.config.lm_weight, self.config.temperature
        return [DecoderScorer(self.lm.network, weight, temperature)] if self.lm and weight else []

    @property
    def bytes_a_token(self) -> int:
        """The keys and values of one token of one hypothesis, in fp32, and the copy that each step makes."""
        shapes = [each.config.model for each in (*self.models, self.lm) if each]
        return sum(16 * each.decoder_layers * each.heads * each.head_width for each in shapes)

    @property
    def bytes_a_hypothesis(self) -> int:
        """Its scores for the next token."""
        return 12 * self.model.tokenizers.target.size

    def length_limit(self, size: int, slack: int) -> int:
        """The most tokens, end token included, for an input of this size."""
        tables = [each.decoder.longest_output for each in (*self.models, self.lm) if each and each.decoder]
        return min([self.config.length_limit(size, slack), *filter(None, tables)])

    def run(
        self,
        scorers: Sequence[Started],
        sizes: Sequence[int],
        slack: int,
        shortest: int,
        prefix: Prefix = NO_PREFIX,
        *,
        live: bool = False,
        allowed: Tensor | None = None,
    ) -> list[list[Hypothesis]]:
        """Search a batch with these scorers.

        The length ratios refer to `sizes`. `slack` and `shortest` are in tokens. A `live` search has no
        say over what it has committed, so `min_length` and `no_repeat_ngram` do not apply to it.
        """
        config, model = self.config, self.model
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
        # Where repeats had to be banned, a search that may not stop would loop without the ban.
        ratio = 0 if live and config.no_repeat_ngram else config.min_length_ratio
        return beam(
            [state for _, state in scorers],
            [self.length_limit(size, slack) for size in sizes],
            [max(shortest, int(ratio * size)) for size in sizes],
            prefix,
            allowed,
        )

    def _check(self) -> None:
        """That the models and the settings fit together."""
        model, *members = self.models
        source, target = model.tokenizers.source.fingerprint, model.tokenizers.target.fingerprint
        for other in members:
            if (other.tokenizers.source.fingerprint, other.tokenizers.target.fingerprint) != (source, target):
                raise InputError(f"an ensemble needs the same tokenizer throughout; {_SHARE_TOKENIZER}")
            if type(other.network) is not type(model.network):
                raise InputError("the models of an ensemble must be of one kind")
        if self.lm and self.lm.tokenizers.target.fingerprint != target:
            raise InputError(f"the language model has another tokenizer than the model; {_SHARE_TOKENIZER}")
        if any(each and each.network.device != model.network.device for each in (*members, self.lm)):
            raise InputError("the models of one search must be on the same device")
