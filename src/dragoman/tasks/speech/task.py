"""Speech recognition as the trainer sees it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from dragoman.audio.augment import Floats
from dragoman.batches.batch import Batch, pad, pad_frames
from dragoman.batches.plan import Ids, Mix, Plan, group_by_size
from dragoman.batches.prefetch import Prefetcher
from dragoman.config.schema import FeaturesConfig, Recipe
from dragoman.decoding.hypotheses import Hypothesis
from dragoman.folder.model import SpeechModel
from dragoman.inference.search import Search
from dragoman.inference.speech import whisper
from dragoman.inference.speech.search import search_encoded
from dragoman.metrics.wer import character_errors, word_errors
from dragoman.models.output import Loss, smoothing_floor
from dragoman.models.speech import EncoderOutput
from dragoman.nn.conformer import SUBSAMPLING
from dragoman.tasks.defaults import default_lr
from dragoman.tasks.speech.loading import Features, SpeechExample, Updates
from dragoman.training.task import Validation, samples_of, validate_shared

# A second of development audio costs about this many seconds of training audio: without the beam, and with.
_VALIDATION_COST, _BEAM_COST = 0.5, 2.0


class SpeechTask:
    def __init__(
        self,
        model: SpeechModel,
        examples: Sequence[SpeechExample],
        dev: Sequence[SpeechExample],
        references: Sequence[str],
        recipe: Recipe,
    ):
        self._stored, self._examples, self._dev, self._references = model, examples, dev, references
        self._recipe = recipe
        self.model = model.network
        features, loss, vocabulary = recipe.features, recipe.loss, model.tokenizers.target.size
        frames = np.array([features.frames(each.samples) for each in examples])
        sizes, self._dev_frames = (
            np.array([self.model.filterbank.frames(each.samples) for each in part])
            for part in (examples, dev)
        )
        mix = None
        if recipe.data.weights:
            files, numbers = np.unique([each.listed_in for each in examples], return_inverse=True)
            mix = Mix(recipe.data, files.tolist(), numbers, frames)
        self.plan = Plan(sizes, frames, recipe.batch, recipe.seed, features.frame_seconds, mix)

        tokens = sum(len(each.labels) + 1 for each in examples)
        self.update_tokens = tokens / self.plan.updates_per_epoch
        ctc_weight = 0.0 if model.config.whisper else loss.ctc_weight
        self.loss_floor = (1 - ctc_weight) * smoothing_floor(loss.label_smoothing, vocabulary)
        # CTC guesses once for each frame, not for each token.
        guesses = 1 - ctc_weight + ctc_weight * frames.sum() / SUBSAMPLING / tokens
        self.chance_loss = float(guesses * math.log(vocabulary))
        self.default_lr = default_lr(recipe, model.config.pretrained)
        cost = _BEAM_COST if recipe.validation.beam else _VALIDATION_COST
        self.validation_updates = float(
            cost * self._dev_frames.sum() / sizes.sum() * self.plan.updates_per_epoch
        )

    @cached_property
    def _updates(self) -> Updates:
        """Made on first use, when the trainer has loaded the filterbank's normalisation with the weights."""
        return Updates(self._examples, self.plan, self.model.filterbank, self._recipe)

    @cached_property
    def _loader(self) -> Prefetcher[Features]:
        return Prefetcher(self._updates.at, self._recipe.data.workers)

    def batch(self, ids: Ids, position: int | None = None) -> Batch:
        examples = [self._examples[index] for index in ids]
        if position is None:
            return self._batch(ids, examples, list(map(self._updates.plain, examples)))
        loaded = self._loader.get(position)
        return self._batch(ids, examples, [loaded[index] for index in ids], position)

    def loss(self, batch: Batch) -> Loss:
        return self.model(batch, self._recipe.loss.label_smoothing, self._recipe.loss.ctc_weight)

    def place(self, example: int) -> str:
        return self._examples[example].place

    def baseline(self, config: dict[str, Any]) -> Self:
        """A run may drop the silence that Whisper expects, which only training makes up for."""
        if (features := FeaturesConfig(**config["features"])) == self._recipe.features:
            return self
        twin = copy(self)
        twin._updates = self._updates.with_features(features)
        twin._dev_frames = np.array([twin._updates.frames(each) for each in self._dev])
        return twin

    def model_files(self) -> dict[str, bytes]:
        return self._stored.files()

    def validate(self, padded_limit: int, number: int) -> Validation:
        """The decoder's loss, the error rates of greedy search, and at intervals those of joint search."""
        model, config = self._stored, self._recipe.validation
        with_beam = config.beam and number % config.beam_every == 0
        search = Search([model], model.config.search.model_copy(update={"beam": config.beam or 1}))
        quickest = Search([model], model.config.search.model_copy(update={"beam": 1, "ctc_weight": 1.0}))

        def score(own: Ids) -> tuple[list[Loss], list[list[str]]]:
            losses, texts = [], {index: list[str]() for index in own.tolist()}
            for ids in group_by_size(own, self._dev_frames, padded_limit):
                examples = [self._dev[index] for index in ids]
                batch = self._batch(ids, examples, list(map(self._updates.plain, examples)))
                heard = self.model.encode(batch.source, batch.source_lengths, batch.latencies)
                losses.append(self.model.loss(batch, heard, 0.0, 0.0))
                for each in [quickest, search] if with_beam else [quickest]:
                    for index, found in zip(ids, self._search(each, heard, examples), strict=True):
                        texts[index].append(model.text_of(found[0].tokens) if found else "")
            return losses, list(texts.values())

        tokens = sum(len(each.labels) + 1 for each in self._dev)
        losses, texts = validate_shared(len(self._dev), tokens, score)
        greedy, searched = ([each[column] for each in texts] for column in (0, -1))
        references = self._references
        figures = {
            "wer": word_errors(greedy, references).rate,
            "cer": character_errors(greedy, references).rate,
        }
        if with_beam:
            figures["beam_wer"] = word_errors(searched, references).rate
        figures |= losses
        return Validation(figures, samples_of([each.clip.path for each in self._dev], greedy, references))

    def close(self) -> None:
        self._loader.close()

    def _search(
        self, search: Search[SpeechModel], heard: EncoderOutput, examples: Sequence[SpeechExample]
    ) -> list[list[Hypothesis]]:
        if self._stored.config.whisper:
            return whisper.search_encoded(search, [heard], [each.samples for each in examples])
        return search_encoded(search, [heard], [self._stored.conformer.posteriors(heard)])

    def _batch(
        self, ids: Ids, examples: Sequence[SpeechExample], features: Sequence[Floats], position: int = 0
    ) -> Batch:
        tokenizer, streaming = self._stored.tokenizers.target, self._recipe.streaming
        labels = [each.labels for each in examples]
        batch = Batch(ids, *pad_frames(features), *pad(labels, tokenizer.bos_id, tokenizer.eos_id))
        if not streaming.enabled:
            return batch
        drawn = self.plan.latencies(ids, position, streaming.chunk_ms, streaming.whole_share)
        return replace(batch, latencies=torch.from_numpy(drawn))
