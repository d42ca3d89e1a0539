"""The back end of a translator that runs in PyTorch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import torch

from dragoman.batches.batch import Tokens, pad
from dragoman.config.options import SearchOptions
from dragoman.decoding.hypotheses import Hypothesis, Joined, best_joins
from dragoman.decoding.phrases import Phrase, PhraseScorer
from dragoman.decoding.policies import Commit
from dragoman.decoding.scorers import DecoderScorer, ShortlistScorer
from dragoman.decoding.wait_k import Sentence
from dragoman.errors import InputError
from dragoman.folder.config import LENGTH_SLACK
from dragoman.folder.model import TranslationModel
from dragoman.folder.shortlist import Shortlist
from dragoman.inference.batches import affordable, in_batches
from dragoman.inference.results import Translation
from dragoman.inference.search import Search, Started
from dragoman.inference.translation.backend import TranslationBackend
from dragoman.inference.translation.stream import TextStream, sentences_of, written
from dragoman.inference.translation.wait_k import search_waiting
from dragoman.nn.devices import usual_torch
from dragoman.nn.packing import sent
from dragoman.nn.transformer import Source

Result = TypeVar("Result")

# Source tokens times the beam in one batch, if there is memory for it. More would be no quicker.
_BEAM_TOKENS = {"cpu": 8192, "cuda": 65_536}


@dataclass(frozen=True)
class TransformerBackend(Search[TranslationModel], TranslationBackend[TranslationModel]):
    shortlist: Shortlist | None = None  # if the call asks for it

    def with_options(self, options: SearchOptions) -> Self:
        backend = super().with_options(options)
        shortlist = backend.model.shortlist if options.get("shortlist") else None
        if options.get("shortlist") and not shortlist:
            raise InputError(
                "this model has no shortlist; a run without --init writes one as it finishes, or is extended"
            )
        return replace(backend, shortlist=shortlist)

    @property
    def sentence_tokens(self) -> int:
        return min(model.sentence_tokens for model in self.models)

    def search(self, sources: Sequence[Tokens], beam_tokens: int | None = None) -> list[list[Hypothesis]]:
        return self.search_for(sources, [], 0.0, beam_tokens)

    @torch.no_grad()
    def search_for(
        self,
        sources: Sequence[Tokens],
        wanted: Sequence[Sequence[Phrase]],
        reward: float,
        beam_tokens: int | None = None,
    ) -> list[list[Hypothesis]]:
        def run(group: list[int]) -> list[list[Hypothesis]]:
            batch = [sources[index] for index in group]
            tokens, lengths = pad(batch, None, self.model.tokenizers.source.eos_id)
            decoders: list[tuple[DecoderScorer, Source | None]] = [
                (lm, None) for lm in self.language_models()
            ]
            decoders += zip(
                self.decoders(), (each.encode(tokens, lengths) for each in self.models), strict=True
            )
            # A term that was missed may be off the shortlist.
            if self.shortlist and not reward:
                return self._run_shortlisted(decoders, self.shortlist, batch)
            scorers: list[Started] = [(decoder, decoder.start(source)) for decoder, source in decoders]
            if reward:
                steering = PhraseScorer(self.model.tokenizers.target.size, reward)
                scorers.append((steering, steering.start([wanted[index] for index in group])))
            return self.run(scorers, lengths.tolist(), LENGTH_SLACK, shortest=1)

        return self._in_batches(run, list(map(len, sources)), beam_tokens)

    def _run_shortlisted(
        self,
        decoders: Sequence[tuple[DecoderScorer, Source | None]],
        shortlist: Shortlist,
        batch: Sequence[Tokens],
    ) -> list[list[Hypothesis]]:
        device, scorers = self.model.network.device, list[Started]()
        common, rarer = (
            sent(torch.from_numpy(ids), device) for ids in (shortlist.common, shortlist.rarer(batch))
        )
        for decoder, source in decoders:
            scorers.append((scorer := ShortlistScorer(decoder), scorer.start(source, common, rarer)))
        allowed = torch.cat([common.expand(len(batch), -1), rarer], 1)
        return self.run(scorers, [len(each) + 1 for each in batch], LENGTH_SLACK, shortest=1, allowed=allowed)

    def search_waiting(
        self, sentences: Sequence[Sentence], k: int, beam_tokens: int | None = None
    ) -> list[tuple[list[Hypothesis], list[Commit]]]:
        """Each sentence's hypotheses, and what of them was committed before its end came into view."""
        return self._in_batches(
            lambda group: search_waiting(self, [sentences[index] for index in group], k),
            [len(each.prefixes[-1]) for each in sentences],
            beam_tokens,
        )

    @usual_torch()
    def translate_waiting(self, texts: Iterable[str], k: int) -> list[Translation]:
        self._refuse_shortlist()
        lines = [sentences_of(text, self) for text in texts]
        sentences = [each.sentence for line in lines for each in line if each.sentence.units]
        found, translations = iter(self.search_waiting(sentences, k)), []
        for line in lines:
            pieces = []
            for whole in line:
                hypotheses, commits = next(found) if whole.sentence.units else ([], [])
                # A model that gives no token a finite score has no hypothesis.
                first, *others = hypotheses or [Hypothesis([], 0.0, bool(whole.sentence.units))]
                versions = [
                    written(self, whole, first, commits),
                    *(written(self, whole, h, []) for h in others),
                ]
                pieces += [versions] if whole.sentence.units or versions[0].text else []
            joins = best_joins(
                [[Joined(each.text, each.score, each.truncated) for each in versions] for versions in pieces],
                self.model.config.space,
                self.n_best,
            )
            warnings = [warning for best, *_ in pieces for warning in best.warnings]
            best = self.ranked([Translation(*each, warnings=warnings) for each in joins])
            translations.append(replace(best, delays=tuple(d for best, *_ in pieces for d in best.delays)))
        return translations

    @usual_torch()
    def translate(self, texts: Iterable[str]) -> list[Translation]:
        return super().translate(texts)

    def stream(self, k: int, tentative: bool) -> TextStream:
        self._refuse_shortlist()
        return TextStream(self, k, tentative)

    def _refuse_shortlist(self) -> None:
        if self.shortlist:
            raise InputError("--shortlist needs a whole sentence, so it cannot go with live translation")

    def _in_batches(
        self, run: Callable[[list[int]], Sequence[Result]], lengths: Sequence[int], beam_tokens: int | None
    ) -> list[Result]:
        device = self.model.network.device
        # An output may be twice as long as its source, and a sentence is seldom under eight tokens.
        each = 2 * self.bytes_a_token + self.bytes_a_hypothesis / 8
        limit = affordable(beam_tokens or _BEAM_TOKENS[device.type], each, device) if lengths else 0
        return in_batches(run, [length + 1 for length in lengths], limit // self.width, self.batch_size)
