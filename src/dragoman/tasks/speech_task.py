"""Speech as the trainer sees it: batches of augmented features, their loss, and the scores of the output."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch

from dragoman.audio import augment
from dragoman.audio.augment import Floats
from dragoman.audio.decoding import Clip, read_audio
from dragoman.batches.batch import Batch, Tokens, pad, pad_frames
from dragoman.batches.plan import Ids, Mix, Plan, group_by_size
from dragoman.batches.prefetch import Prefetcher
from dragoman.config.schema import FeaturesConfig, Recipe
from dragoman.corpora.speech.corpus import Recording
from dragoman.errors import InputError
from dragoman.folder.model import SpeechModel, load_model
from dragoman.inference.speech.recognizer import transcripts
from dragoman.inference.speech.translating import transcripts_of
from dragoman.inference.wrapping import speech_backend
from dragoman.metrics.wer import character_errors, word_errors
from dragoman.models.output import Loss, smoothing_floor
from dragoman.models.speech import frames_needed
from dragoman.nn.filterbank import Features
from dragoman.tasks.setup import BaseTask
from dragoman.tasks.tuning import Scores
from dragoman.tokenizers import Tokenizer
from dragoman.training import distributed
from dragoman.training.task import Validation, samples_of, validate_shared

# For each example: itself and any that follows it, with their features.
Loaded = dict[int, list[tuple[int, Floats]]]

# Without workers, loading holds training up, so this much is computed only once: an hour at three speeds.
_KEPT_BYTES = 384 * 2**20
# A second of development audio costs about this many seconds of training audio: without the beam, and with.
_VALIDATION_COST, _BEAM_COST = 0.5, 2.0

# An utterance is followed by one of about its own length, so that a batch needs little padding.
_NEIGHBOURS = 50
_PRIOR_WEIGHT = 0.5

log = logging.getLogger(__name__)


class SpeechExample(NamedTuple):
    clip: Clip
    samples: int
    labels: Tokens
    place: str
    listed_in: str
    transcript: Tokens | None  # for CTC, where the labels are a translation
    speeds: tuple[float, ...] = (1.0,)  # those at which the labels still fit in the frames


class FeatureLoader:
    """This process's features at each position. An example's depend only on the seed, epoch and itself."""

    def __init__(
        self,
        examples: Sequence[SpeechExample],
        plan: Plan,
        filterbank: Features,
        recipe: Recipe,
    ):
        self._examples, self._plan, self._filterbank = examples, plan, deepcopy(filterbank).cpu()
        self._augment, self._seed = recipe.augment, recipe.seed
        self._process = distributed.rank(), distributed.world_size()
        self._kept: dict[tuple[Clip, float], Floats] = {}
        self._room = 0 if recipe.data.workers else _KEPT_BYTES
        self._by_length = np.argsort([each.samples for each in examples], kind="stable")
        self._ranks = self._by_length.argsort()

    def at(self, position: int) -> Loaded:
        # In a mix, an example may come many times in an epoch, and should sound new each time.
        epoch = position if self._plan.mix else position // self._plan.updates_per_epoch
        ids = self._plan.share(position, *self._process)
        joins = np.random.default_rng([self._seed, position]).random() < self._augment.concatenation
        masked_share = 1 - _fading(position, self._augment.warmup_steps)
        return {
            index: [
                (each, self._augmented(each, epoch, masked_share))
                for each in (self._pair(index, epoch) if joins else [index])
            ]
            for index in ids.tolist()
        }

    def with_features(self, config: FeaturesConfig) -> FeatureLoader:
        twin = copy(self)
        twin._filterbank, twin._kept, twin._room = copy(self._filterbank), {}, 0
        twin._filterbank.config = config
        return twin

    def frames(self, example: SpeechExample) -> int:
        return self._filterbank.frames(example.samples)

    def plain(self, example: SpeechExample) -> Floats:
        return self._normalised(self._log_mels(example, 1.0))

    def _pair(self, index: int, epoch: int) -> list[int]:
        """With another to follow it, if the two are no longer than the longest example."""
        rank, random = self._ranks[index], np.random.default_rng([self._seed, epoch, index, 1])
        pair = [index, int(random.choice(self._by_length[max(0, rank - _NEIGHBOURS) : rank + 1]))]
        longest = self._examples[self._by_length[-1]].samples
        return pair if sum(self._examples[each].samples for each in pair) <= longest else [index]

    def _augmented(self, index: int, epoch: int, masked_share: float) -> Floats:
        example, random = self._examples[index], np.random.default_rng([self._seed, epoch, index])
        log_mels = self._log_mels(example, float(random.choice(example.speeds)))
        features = self._normalised(augment.change_gain(log_mels, self._augment, random))
        is_masked = masked_share == 1 or random.random() < masked_share
        return augment.spec_augment(features, self._augment, random) if is_masked else features

    def _log_mels(self, example: SpeechExample, speed: float) -> Floats:
        if (log_mels := self._kept.get((example.clip, speed))) is not None:
            return log_mels
        rate = self._filterbank.config.sample_rate
        samples = read_audio(example.clip, rate, noticed=[])  # The survey has named its faults.
        if len(samples) != example.samples:
            raise InputError("the audio has changed since training started", example.clip.path)
        log_mels = self._filterbank.log_mels(
            torch.from_numpy(augment.change_speed(samples, speed, rate))
        ).numpy()
        if log_mels.nbytes <= self._room:
            self._room -= log_mels.nbytes
            self._kept[example.clip, speed] = log_mels
        return log_mels

    def _normalised(self, log_mels: Floats) -> Floats:
        return self._filterbank.normalise(torch.from_numpy(log_mels)).numpy()


class SpeechTask(BaseTask[SpeechModel]):
    def __init__(
        self,
        model: SpeechModel,
        examples: Sequence[SpeechExample],
        dev: Sequence[SpeechExample],
        references: Sequence[Recording],
        recipe: Recipe,
    ):
        super().__init__(model, recipe)
        self._examples, self._dev = examples, dev
        self._references = [each.text for each in references]
        self._transcripts = [each.transcript for each in references]
        self._network = model.network
        features, loss, vocabulary = recipe.features, recipe.loss, model.tokenizers.target.size
        frames = np.array([features.frames(each.samples) for each in examples])
        sizes, self._dev_frames = (
            np.array([self._network.filterbank.frames(each.samples) for each in part])
            for part in (examples, dev)
        )
        mix = None
        if recipe.data.weights:
            files, numbers = np.unique([each.listed_in for each in examples], return_inverse=True)
            mix = Mix.weighted(recipe.data, files.tolist(), numbers, frames)
        # A micro-batch leaves room for each utterance to be followed by another.
        room = 2 * sizes if recipe.augment.concatenation else sizes
        self.plan = Plan(room, frames, recipe.batch, recipe.seed, features.frame_seconds, mix)

        tokens = sum(len(each.labels) + 1 for each in examples)
        self._most_labels = max(len(each.labels) for each in examples)
        self.update_tokens = tokens / self.plan.updates_per_epoch
        ctc_weight = (loss.ctc_weight if model.decoder else 1.0) if model.config.has_ctc else 0.0
        self.loss_floor = (1 - ctc_weight) * smoothing_floor(loss.label_smoothing, vocabulary)
        # CTC guesses once for each frame, not for each token.
        guesses = 1 - ctc_weight + ctc_weight * frames.sum() / model.config.subsampling / tokens
        self.chance_loss = float(guesses * math.log(vocabulary))
        cost = _BEAM_COST if recipe.validation.beam else _VALIDATION_COST
        self.validation_updates = float(
            cost * self._dev_frames.sum() / sizes.sum() * self.plan.updates_per_epoch
        )

    @cached_property
    def _features(self) -> FeatureLoader:
        """Made on first use, when the trainer has loaded the filterbank's normalisation with the weights."""
        return FeatureLoader(self._examples, self.plan, self._network.filterbank, self._recipe)

    @cached_property
    def _loader(self) -> Prefetcher[Loaded]:
        return Prefetcher(self._features.at, self._recipe.data.workers)

    def batch(self, ids: Ids, position: int | None = None) -> Batch:
        examples = [self._examples[index] for index in ids]
        if position is None:
            return self._batch(ids, examples, list(map(self._features.plain, examples)))
        loaded = self._loader.get(position)
        examples, features = map(list, zip(*(self._joined(loaded[index]) for index in ids), strict=True))
        weight = _PRIOR_WEIGHT * _fading(position, self._recipe.loss.prior_steps)
        return replace(self._batch(ids, examples, features, position), prior_weight=weight)

    def _joined(self, parts: Sequence[tuple[int, Floats]]) -> tuple[SpeechExample, Floats]:
        """One example of them all; or the first alone, if their labels might not fit."""
        examples, config = [self._examples[index] for index, _ in parts], self._stored.config
        heard = [each.transcript for each in examples if each.transcript is not None]
        # CTC cannot learn from half a transcript.
        if not parts[1:] or not all(map(len, heard)):
            return examples[0], parts[0][1]
        tokenizers, features = self._stored.tokenizers, np.concatenate([each for _, each in parts])
        labels = _joined_tokens([each.labels for each in examples], tokenizers.target, config.space)
        transcript = _joined_tokens(heard, tokenizers.source, config.transcript_space) if heard else None
        frames = len(features) // config.subsampling
        if frames_needed(transcript or labels) >= frames or len(labels) > self._most_labels:
            return examples[0], parts[0][1]
        return examples[0]._replace(labels=labels, transcript=transcript), features

    def loss(self, batch: Batch) -> Loss:
        return self.model(batch, self._recipe.loss.label_smoothing, self._recipe.loss.ctc_weight)

    def place(self, example: int) -> str:
        return self._examples[example].place

    def baseline(self, config: Mapping[str, object]) -> Self:
        """A run may drop the silence that fills a model's window, which only training makes up for."""
        if (features := FeaturesConfig.model_validate(config["features"])) == self._recipe.features:
            return self
        twin = copy(self)
        twin._features = self._features.with_features(features)
        twin._dev_frames = np.array([twin._features.frames(each) for each in self._dev])
        return twin

    def validate(self, padded_limit: int, number: int) -> Validation:
        """The decoder's loss, the error rates of greedy search, and at intervals those of joint search."""
        model, config = self._stored, self._recipe.validation
        with_beam = config.beam and number % config.beam_every == 0
        search = speech_backend(model).with_settings(beam=config.beam or 1)
        quickest = search.with_settings(beam=1, ctc_weight=0.0 if model.config.ctc_of else 1.0)

        def score(own: Ids) -> tuple[list[Loss], list[list[str]]]:
            losses, texts = [], {index: list[str]() for index in own.tolist()}
            for ids in group_by_size(own, self._dev_frames, padded_limit):
                examples = [self._dev[index] for index in ids]
                batch = self._batch(ids, examples, list(map(self._features.plain, examples)))
                encoded = self._network.encode(batch.source, batch.source_lengths, batch.latencies)
                losses.append(self._network.loss(batch, encoded, 0.0, 0.0))
                encoded, samples = self._network.for_search(encoded), [each.samples for each in examples]
                for each in [quickest, search] if with_beam else [quickest]:
                    for index, found in zip(ids, each.search([encoded], samples), strict=True):
                        texts[index].append(model.text_of(found[0].tokens) if found else "")
                for index, heard in zip(ids, transcripts_of(model, encoded), strict=True):
                    texts[index].append(heard or "")
            return losses, list(texts.values())

        tokens = sum(len(each.labels) + 1 for each in self._dev)
        losses, texts = validate_shared(len(self._dev), tokens, score)
        greedy, searched, heard = ([each[column] for each in texts] for column in (0, -2, -1))
        metrics = self._scores(greedy)
        if with_beam:
            name = "chrf" if "chrf" in metrics else "wer"
            metrics[f"beam_{name}"] = self._scores(searched)[name]
        if model.config.ctc_of and (
            pairs := [each for each in zip(heard, self._transcripts, strict=True) if each[1]]
        ):
            metrics["transcript_cer"] = character_errors(*zip(*pairs, strict=True)).rate
        metrics |= {name: value for name, value in losses.items() if model.decoder or name != "accuracy"}
        return Validation(
            metrics, samples_of([each.clip.path for each in self._dev], greedy, self._references)
        )

    @property
    def final_validations(self) -> float:
        return 3

    def finish(self, folder: Path, device: torch.device, dev: Mapping[str, float]) -> dict[str, float]:
        model = load_model(folder)
        assert isinstance(model, SpeechModel)
        model.network.to(device)
        clips = ((each.place, each.clip) for each in self._dev)
        texts = [
            each.text
            for each in transcripts(speech_backend(model).with_options({}), clips, None, True, "mix")
        ]
        by_ctc = model.config.has_ctc and not model.config.ctc_of
        log.info(
            f"Validation used {'CTC ' * by_ctc}greedy search, which is quick. "
            "`transcribe` and `evaluate` use the default search."
        )
        return {f"search_{name}": rate for name, rate in self._scores(texts).items()}

    def close(self) -> None:
        self._loader.close()

    def _scores(self, texts: Sequence[str]) -> dict[str, float]:
        references, config, scores = self._references, self._stored.config, {}
        if config.translates:
            found = Scores.of(texts, references, config.target_lang)
            scores = {"bleu": found.bleu, "chrf": found.chrf}
        if not config.translates or self._recipe.validation.metric in ("wer", "cer"):
            scores |= {
                "wer": word_errors(texts, references).rate,
                "cer": character_errors(texts, references).rate,
            }
        return scores

    def _batch(
        self, ids: Ids, examples: Sequence[SpeechExample], features: Sequence[Floats], position: int = 0
    ) -> Batch:
        tokenizer = self._stored.tokenizers.target
        labels = [each.labels for each in examples]
        batch = Batch(ids, *pad_frames(features), *pad(labels, tokenizer.bos_id, tokenizer.eos_id))
        if heard := [each.transcript for each in examples if each.transcript is not None]:
            batch = replace(batch, transcripts=pad(heard, 0, 0))
        return self._with_latencies(batch, position, self._recipe.streaming.chunk_ms)


def _fading(position: int, steps: int) -> float:
    """1 for the first half of so many updates, and then down to 0."""
    return min(1.0, 2 - 2 * position / steps) if position < steps else 0.0


def _joined_tokens(parts: Sequence[Tokens], tokenizer: Tokenizer, space: str) -> list[int]:
    texts = (tokenizer.decode(list(each)) for each in parts)
    return tokenizer.encode([space.join(filter(None, texts))])[0]
