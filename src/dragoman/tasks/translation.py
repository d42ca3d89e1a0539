"""Training a translator."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dragoman.batches.batch import Batch, Tokens, pad
from dragoman.batches.store import TokenStore
from dragoman.config.schema import Recipe, SearchConfig
from dragoman.corpora.text.pairs import Pair
from dragoman.decoding.policies import units_with_peeks, visible_units
from dragoman.errors import InputError
from dragoman.folder.config import TranslationConfig
from dragoman.folder.files import CONFIG, SHORTLIST
from dragoman.folder.model import TranslationModel, load_model
from dragoman.folder.shortlist import shortlist_bytes
from dragoman.inference.translation.transformer import TransformerBackend
from dragoman.inference.translation.wait_k import sentence_of_tokens
from dragoman.iteration import spread
from dragoman.metrics.bleu import chrf
from dragoman.models.output import Loss
from dragoman.nn.positions import position_limit
from dragoman.storage import write_file
from dragoman.tasks.copying import Copying
from dragoman.tasks.defaults import TUNED_KEYS, Statistics
from dragoman.tasks.extending import with_characters
from dragoman.tasks.priming import Counts, prime
from dragoman.tasks.setup import Findings, Resolve
from dragoman.tasks.shortlisting import shortlist
from dragoman.tasks.text import TextSetup, TextTask
from dragoman.tasks.tuning import FEWEST_PAIRS, MOST_TRIALS, Scores, Tuning
from dragoman.text.languages import Languages, described, same_language
from dragoman.text.lines import single_line
from dragoman.text.sentences import split_sentences
from dragoman.tokenizers import TokenizerPair
from dragoman.tokenizers.lexicon import Lexicon
from dragoman.tokenizers.prompts import Prompts
from dragoman.training import distributed
from dragoman.training.task import Validation, samples_of

# Ordinary sentences are never cut up, even for a model that saw only short ones.
_FEWEST_SENTENCE_TOKENS = 64
_PASSAGE_QUANTILE = 0.995
_LEXICON_BYTES = 2**24
_FAR_TOO_SHORT = 0.8

log = logging.getLogger(__name__)


class TranslationSetup(TextSetup[TranslationModel]):
    _counts: Sequence[Counts] = ()
    _known_words: Sequence[tuple[str | None, Lexicon]] = ()  # the `init` model's, by source language

    def configure(
        self, resolve: Resolve, initial: TranslationModel | None
    ) -> tuple[Recipe, TranslationModel]:
        initial = initial and self._add_languages(initial)
        recipe, tokenizers, store = self._prepared(resolve, initial)
        if initial and recipe.prime:
            raise InputError("prime chooses a new model's initial weights, so it cannot go with --init")
        sentence, passage = self._familiar_lengths(recipe, tokenizers, store, initial)
        config = TranslationConfig.of(
            recipe,
            tokenizer=tokenizers.description(),
            max_sentence_tokens=sentence,
            max_passage_tokens=passage,
            pretrained=initial and initial.config.pretrained,
            prompts=initial.config.prompts if initial else self._prompts(None),
            directions=self._directions,
        )
        model = TranslationModel.create(config, tokenizers)
        if recipe.prime:
            self._counts = Counts.of(store)
            prime(model, self._counts)
        return recipe, model

    def task(self, recipe: Recipe, model: TranslationModel) -> TranslationTask:
        model = model if model.config.directions else model.with_languages(None, None)
        store, dev = self._examples(recipe, model)
        task = TranslationTask(model, store, dev, recipe)
        task.counts, longest = self._counts or Counts.of(store), int(task.plan.sizes.max())
        if model.tokenizers.stand_in_ids:
            task.augment = [Copying(model.tokenizers, each, recipe.seed, longest) for each in task.counts]
        return task

    def check(self, resolve: Resolve, initial: TranslationModel | None) -> Findings:
        return super().check(resolve, initial and self._add_languages(initial))

    def _tokenizers(
        self, resolve: Resolve, initial: TranslationModel | None
    ) -> tuple[Statistics, TokenizerPair]:
        statistics, tokenizers = super()._tokenizers(resolve, initial)
        if self._directions and (tokenizers.moses or tokenizers.truecaser):
            raise InputError("tokenizer.moses and tokenizer.truecase_model are for a model of one direction")
        if not initial and (prompts := self._prompts(None)):
            tokenizers = tokenizers.extended(prompts.own_tags())
        # A model that came with no lexicon knows words that no list of ours would have.
        had_none = initial and not self._known_words
        is_wanted = self._recipe.search.protect and tokenizers.source.takes_raw_text and not had_none
        lexicons = self._lexicons() if is_wanted else ()
        if len(lexicons) == 1:
            return statistics, replace(tokenizers, lexicon=lexicons[0], lexicons=())
        return statistics, replace(tokenizers, lexicon=None, lexicons=lexicons)

    def _lexicons(self) -> tuple[Lexicon, ...]:
        """For each direction, since a name in one language is a word in another, and only some copy it."""
        sample, lexicons = self._sample_of(_LEXICON_BYTES), []
        for number, (source, _) in enumerate(self.corpus.directions):
            pairs = [pair[:2] for pair in sample if pair.direction == number]
            known = [
                word
                for language, lexicon in self._known_words
                if not (language and source) or same_language(language, source)
                for word in lexicon.words
            ]
            lexicons.append(Lexicon.learn(pairs, known))
        return tuple(lexicons)

    @property
    def _directions(self) -> tuple[Languages, ...] | None:
        return tuple(self.corpus.directions) if self.corpus.is_multilingual else None

    def _prompts(self, prompts: Prompts | None) -> Prompts | None:
        """For all the corpus's languages."""
        for direction in self.corpus.directions:
            prompts = prompts and prompts.add_languages(*direction)
        targets = [*dict.fromkeys(target for _, target in self.corpus.directions if target)]
        return (prompts or Prompts()).with_tags(targets) if len(targets) > 1 else prompts

    def _add_languages(self, initial: TranslationModel) -> TranslationModel:
        """Set to the corpus's languages, with tokens for them. Its network has no rows for those yet."""
        config, tokenizers = initial.config, initial.tokenizers
        lexicons = tokenizers.lexicons or filter(None, [tokenizers.lexicon])
        self._known_words = [
            (source, each) for (source, _), each in zip(config.trained_directions, lexicons, strict=False)
        ]
        prompts = self._prompts(config.prompts)
        tokenizers = tokenizers.extended(prompts.own_tags()) if prompts else tokenizers
        corpus, held_out = self.corpus, self.corpus.dev * self.corpus.held_out
        names = prompts.source_languages | prompts.target_languages if prompts and prompts.open_ended else {}
        tokenizers = with_characters(
            tokenizers,
            chain((pair.source for pair in chain(corpus.training_pairs(), held_out)), names.values()),
            (pair.target for pair in chain(corpus.training_pairs(), held_out)),
        )
        source, target = (None, None) if self._directions else self.corpus.directions[0]
        update = {
            "prompts": prompts,
            "directions": self._directions,
            "searches": None,
            "source_lang": source,
            "target_lang": target,
        }
        return TranslationModel(config.model_copy(update=update), tokenizers, initial.network)

    def _familiar_lengths(
        self, recipe: Recipe, tokenizers: TokenizerPair, store: TokenStore, initial: TranslationModel | None
    ) -> tuple[int, int]:
        """The most tokens that the model will have seen in one sentence, and in several together."""
        sentence = max(_FEWEST_SENTENCE_TOKENS, int(store.source_lengths.max()) + 1)
        sources = [(pair.source, self.corpus.directions[pair.direction][0]) for pair in self._sample]
        passages = tokenizers.encode_sources(
            [text if len(split_sentences(text, language)) > 1 else "" for text, language in sources]
        )
        # A few odd lines do not teach a model to translate several sentences at once.
        passage = (
            int(np.quantile([len(tokens) for tokens in passages], _PASSAGE_QUANTILE, method="lower")) + 1
        )
        if initial:
            sentence = max(sentence, initial.config.max_sentence_tokens)
            passage = max(passage, initial.config.max_passage_tokens)
        sentence = min(sentence, position_limit(recipe.model.positions, recipe.model) or sentence)
        return sentence, min(passage, sentence)


class TranslationTask(TextTask[TranslationModel]):
    _VALIDATION_COST = 2  # most of it in decoding
    _SEARCH_COST = 0.26  # in validations, for each place in the beam
    counts: Sequence[Counts] = ()  # of each direction

    @property
    def final_validations(self) -> float:
        """All ranks share a validation, but one alone tunes."""
        trial = self._SEARCH_COST * self._recipe.search.beam * distributed.world_size()
        return MOST_TRIALS * trial * sum(map(len, self._tuning_pairs)) / len(self._dev)

    def finish(self, folder: Path, device: torch.device, dev: Mapping[str, float]) -> dict[str, float]:
        """Tune each direction's search, draw up its shortlist, and say where the result is of little use."""
        config, searches = self._stored.config, []
        best = load_model(folder)
        assert isinstance(best, TranslationModel)
        # A run that was extended may hold the settings that its first end chose.
        models = TranslationModel(config, best.tokenizers, best.network.to(device)).in_each_direction()
        for number, (source, target) in enumerate(config.trained_directions):
            model, pairs = models[number], self._tuning_pairs[number]
            name = f" from {described((source, target))}" if config.directions else ""
            if pairs:
                tuning = Tuning(model, [pair.source for pair in pairs], [pair.target for pair in pairs])
                tuning.run()
                _log_tuning(name, tuning, len(pairs))
                settings, scores = tuning.settings, tuning.scores
            else:
                key = f"/{source}-{target}" if config.directions else ""
                settings, pairs = {}, self._dev_pairs(number)
                # A model that an earlier release validated has none of these scores.
                scores = Scores(*(dev.get(each + key, math.nan) for each in Scores._fields))
            searches.append(settings)
            _warn_if_poor(name, scores, chrf(*self._texts(pairs))[0])
        write_file(folder / CONFIG, config.with_searches(searches).to_bytes())
        # A model that was fine-tuned knows words that this corpus would not show.
        if self.counts and not self._recipe.init:
            devs = ([each for pair, each in self._dev if pair.direction == n] for n in range(len(models)))
            write_file(
                folder / SHORTLIST, shortlist_bytes([*map(shortlist, models, self.counts, devs)], best)
            )
        return {}

    @cached_property
    def _tuning_pairs(self) -> list[list[Pair]]:
        """For each direction, an even sample of its development pairs: none, if too few to go by."""
        search = self._recipe.search
        is_set = any(getattr(search, key) != getattr(SearchConfig(), key) for key in TUNED_KEYS)
        tokens = 0 if is_set else self._recipe.validation.tuning_tokens
        share = tokens / sum(len(each.target) + 1 for _, each in self._dev)
        samples = (
            [pairs[index] for index in sorted(spread(len(pairs), int(share * len(pairs))))]
            for pairs in map(self._dev_pairs, range(len(self._directed)))
        )
        return [each if len(each) >= FEWEST_PAIRS else [] for each in samples]

    def _dev_pairs(self, direction: int) -> list[Pair]:
        return [pair for pair, _ in self._dev if pair.direction == direction]

    def _texts(self, pairs: Sequence[Pair]) -> tuple[list[str], list[str]]:
        plain = self._stored.tokenizers.plain_reference
        return [pair.source for pair in pairs], [plain(pair.target) for pair in pairs]

    def _outputs(self, model: TranslationModel, sources: Sequence[Tokens], padded_limit: int) -> list[str]:
        """Of greedy search: for a streaming model, at its usual k."""
        greedy = TransformerBackend.of(model).greedy()
        if model.config.streaming.enabled:
            sentences = [sentence_of_tokens(model, source) for source in sources]
            found = [each for each, _ in greedy.search_waiting(sentences, model.config.usual_k, padded_limit)]
        else:
            found = greedy.search(sources, padded_limit)
        return [single_line(model.tokenizers.target.decode(best[0].tokens)) if best else "" for best in found]

    def _judged(
        self, model: TranslationModel, pairs: list[Pair], metrics: dict[str, float], outputs: list[str]
    ) -> Validation:
        inputs, references = self._texts(pairs)
        scores = Scores.of(outputs, references, model.config.target_lang)
        return Validation(scores._asdict() | metrics, samples_of(inputs, outputs, references))

    def _loss(self, batch: Batch, smoothing: float) -> Loss:
        return translation_loss(self._stored, batch, smoothing)

    def _source(self, sources: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        return pad(sources, None, self._stored.tokenizers.source.eos_id)


def _log_tuning(direction: str, tuning: Tuning, pairs: int) -> None:
    before, after = (
        f"BLEU {each.bleu:.2f}, chrF {each.chrf:.2f}, length {each.length:.0%}"
        for each in (tuning.before, tuning.scores)
    )
    changes = ", ".join(f"search.{key}={json.dumps(value)}" for key, value in tuning.settings.items())
    result = f"With {changes}, which the model keeps: {after}" if changes else "No other setting was better"
    log.info(f"The search{direction}, on {pairs:,} development pairs: {before}. {result}.")


def _warn_if_poor(direction: str, scores: Scores, copied_chrf: float) -> None:
    advice = "Train for longer, on more data, or from a pretrained model with --init."
    if scores.chrf < copied_chrf:
        log.warning(
            f"The translations{direction} score chrF {scores.chrf:.2f} on development pairs, "
            f"where copying the source would score {copied_chrf:.2f}. {advice}"
        )
    if scores.length < _FAR_TOO_SHORT:
        log.warning(
            f"The translations{direction} have only {scores.length:.0%} of the references' length, "
            f"so they leave things out. {advice}"
        )


def translation_loss(model: TranslationModel, batch: Batch, smoothing: float) -> Loss:
    """With latencies, each target token sees only what it would see in a stream."""
    views = None
    if batch.latencies is not None:
        targets, table = batch.target[:, 1:].numpy(), model.target_units
        seeds = 257 * batch.ids + 4099 * batch.latencies.numpy()
        units = units_with_peeks(targets, table, seeds) if model.network.training else table.numbers(targets)
        views = visible_units(batch.latencies[:, None], torch.from_numpy(units))
    return model.network(batch, smoothing, model.units_of(batch.source), views)
