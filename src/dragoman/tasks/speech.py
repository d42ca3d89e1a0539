"""Setting up a recogniser or a speech translator: its tokenizer, its model, and the examples it can use."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from dragoman.audio.decoding import read_audio
from dragoman.audio.voice import Levels, speech_level, voiced_frames
from dragoman.config.schema import Recipe, TokenizerConfig
from dragoman.corpora.problems import Problems
from dragoman.corpora.speech.corpus import Recording, SpeechCorpus
from dragoman.errors import InputError
from dragoman.folder.config import WINDOW_MARGIN_SECONDS, SpeechConfig, Wav2Vec2Config
from dragoman.folder.model import ConformerModel, SpeechModel, create_model
from dragoman.inference.wrapping import speech_backend
from dragoman.iteration import spread
from dragoman.models.speech import frames_needed
from dragoman.nn.conformer import SUBSAMPLING, subsampled
from dragoman.nn.positions import position_limit
from dragoman.tasks.defaults import Statistics
from dragoman.tasks.extending import in_case_of, with_characters
from dragoman.tasks.setup import Findings, Resolve, Setup, describe_lengths, with_languages
from dragoman.tasks.speech_task import SpeechExample, SpeechTask
from dragoman.text.languages import differ, primary
from dragoman.text.scripts import mostly_unspaced, written_without_spaces
from dragoman.tokenizers import Tokenizer, TokenizerPair, target_tokenizer
from dragoman.tokenizers.prompts import Prompts
from dragoman.training import distributed

_NORMALISATION_SECONDS = 1800
# The decoder does best on pieces of a usual length: a longer one tends to hold two utterances.
_PIECE_QUANTILE = 0.6
# An utterance a little longer than any in training is still better left whole.
_LENGTH_MARGIN = 1.25
_CLIPPED_SHARE = 0.01
_ODD_PACE = 4
_DETECTED_FROM = 5
# A model files any speech under one of its languages, but is this sure only of those that it knows.
_SURE = 0.7
_LEVEL_UTTERANCES, _LEVEL_SECONDS, _VOICED_SHARE, _LEAST_LEEWAY_DB = 100, 300, 0.9, 3
_UNNAMED = "und"

log = logging.getLogger(__name__)


class SpeechSetup(Setup[SpeechModel]):
    def __init__(self, recipe: Recipe, folder: Path | None, problems: Problems):
        self._recipe, self._corpus = recipe, SpeechCorpus(recipe, folder, problems, distributed.rank())
        self._texts = [each.text for each in self.corpus.training]
        self._transcripts = [each.transcript for each in self.corpus.training if each.transcript]
        self._durations = np.array([each.sound.samples for each in self.corpus.training]) / self.corpus.rate

    @property
    def corpus(self) -> SpeechCorpus:
        return self._corpus

    def configure(self, resolve: Resolve, initial: SpeechModel | None) -> tuple[Recipe, SpeechModel]:
        corpus, features = self.corpus, self._recipe.features
        statistics, tokenizers = self._tokenizers(resolve, initial)
        spoken = self._spoken_language(initial)
        prompts, tokenizers = (
            self._with_tag(initial.config, tokenizers, spoken) if initial else (None, tokenizers)
        )
        labels = tokenizers.target.encode(self._texts)
        longest = max(each.sound.samples for each in corpus.training + corpus.dev) / min(
            self._recipe.augment.speeds
        )
        statistics = replace(
            statistics,
            tokens=sum(map(len, labels)) + len(labels),
            vocabulary=tokenizers.target.size,
            longest=subsampled(features.frames(int(longest))),
        )
        recipe = with_languages(resolve(statistics), spoken, self._recipe.data.target_lang)
        whole, piece = self._reach(recipe, initial)
        facts = {
            "tokenizer": tokenizers.description(),
            "prompts": prompts,
            "whole_seconds": round(whole, 2),
            "piece_seconds": round(min(piece, whole), 2),
            "spaces_between_words": statistics.has_spaces,
            "speech_levels": self._speech_levels(recipe),
            "ctc_of": self._ctc_of(initial),
        }
        if initial:
            # What the transcripts hold must be possible to write.
            config = initial.config.for_tuning({token for each in labels for token in each})
            tuned = create_model(config.of(recipe, **(dict(config) | facts)), tokenizers)
            assert isinstance(tuned, SpeechModel)
            return recipe, tuned
        model = ConformerModel.create(SpeechConfig.of(recipe, **facts), tokenizers)
        sample = sorted(spread(len(labels), int(_NORMALISATION_SECONDS / self._durations.mean())))
        clips = [corpus.training[index].utterance.clip for index in sample]
        model.network.filterbank.fit(torch.from_numpy(read_audio(clip, corpus.rate, [])) for clip in clips)
        return recipe, model

    def task(self, recipe: Recipe, model: SpeechModel) -> SpeechTask:
        corpus, model, tokenizers = self.corpus, model.with_languages(None, None), model.tokenizers
        if not model.decoder and (recipe.validation.metric == "accuracy" or recipe.search.ctc_weight < 1):
            raise InputError(
                "with no decoder, validation.metric cannot be accuracy, nor search.ctc_weight under 1"
            )
        if recipe.validation.metric in ("chrf", "bleu") and not corpus.translated:
            raise InputError(
                f"validation.metric cannot be {recipe.validation.metric} for speech recognition; "
                "choose from wer, cer, loss, accuracy"
            )
        if model.config.ctc_of == "transcript" and recipe.search.ctc_weight:
            raise InputError("a translator's CTC layer writes the transcript, so search.ctc_weight must be 0")
        if not model.config.has_ctc:
            corpus.dev = [each for each, _ in self._within_window(corpus.dev, (1.0,), model)]
        training, dev = self._training_examples(tokenizers, model), _examples(corpus.dev, tokenizers)
        if model.config.has_ctc:
            _check_positions(recipe, training + dev)
        corpus.problems.warn()
        log.info(
            f"Data: {len(training):,} training utterances ({_length(training, corpus.rate)}) and "
            f"{self._describe_dev(len(dev), len(dev))}. Vocabulary: {tokenizers.target.size:,}."
        )
        if model.config.ctc_of:
            heard = f"{len(self._transcripts):,} have transcripts, from which it learns too"
            log.info(
                f"Task: speech translation; {heard if self._transcripts else 'there are no transcripts'}."
            )
        return SpeechTask(model, training, dev, corpus.dev, recipe)

    def check(self, resolve: Resolve, initial: SpeechModel | None) -> Findings:
        corpus, tokenizers = self.corpus, self._tokenizers(resolve, initial)[1]
        training = self._training_examples(tokenizers, initial)
        self._note_oddities()
        median, most, longest = np.percentile(
            [each.samples / corpus.rate for each in training], [50, 99, 100]
        )
        speakers = {each.utterance.speaker for each in corpus.training} - {None}
        facts = {
            "Training": f"{len(training):,} utterances"
            + (f" of {len(speakers):,} speakers" if speakers else ""),
            "Development": f"{corpus.dev_count:,} utterances"
            + (", held out of the training files" if corpus.held_out else ""),
            "Dropped": f"{corpus.problems.dropped:,}",
            "Vocabulary": f"{tokenizers.target.size:,}",
            "Audio": f"{_length(training, corpus.rate)}; median length {median:.1f} s, "
            f"99% within {most:.1f} s, longest {longest:.1f} s",
            "Text": describe_lengths([len(each.labels) for each in training]),
        }
        return Findings(facts, corpus.problems.messages())

    def _tokenizers(self, resolve: Resolve, initial: SpeechModel | None) -> tuple[Statistics, TokenizerPair]:
        texts, data = list(filter(None, self._texts)), self._recipe.data
        if not texts:
            raise InputError("every transcript is empty", self.corpus.training[0].utterance.file)
        language, sample = data.target_lang or data.source_lang, "".join(texts[:: 1 + len(texts) // 1000])
        statistics = Statistics(
            characters=sum(map(len, texts)),
            alphabet=len(set().union(*texts)),
            seconds=float(self._durations.sum()),
            median_seconds=float(np.median(self._durations)),
            frame_seconds=self._recipe.features.frame_seconds,
            has_spaces=not (written_without_spaces(language) if language else mostly_unspaced(sample)),
            translated=self.corpus.translated,
        )
        held_out = self.corpus.dev if self.corpus.held_out else []
        known = texts + [each.text for each in held_out]
        if initial and not initial.config.has_ctc:
            return statistics, with_characters(initial.tokenizers, [], known)
        # What the model to start from has for speech in its own language, and for translations.
        config, pair = (initial.config, initial.tokenizers) if initial else (None, None)
        spoken = pair and config and (config.ctc_of == "transcript" or not config.translates) and pair.source
        written = pair and config and config.translates and pair.target
        chosen = resolve(statistics).tokenizer
        if not self.corpus.translated:
            return statistics, _tokenizer(spoken or None, chosen, texts, known)
        translating = _tokenizer(written or None, chosen, texts, known)
        if not (heard := self._transcripts):
            return statistics, translating
        known = heard + [each.transcript for each in held_out]
        spelling = _tokenizer(spoken or None, TokenizerConfig(type="characters"), heard, known)
        return statistics, TokenizerPair(spelling.source, translating.target)

    def _ctc_of(self, initial: SpeechModel | None) -> str | None:
        if not self.corpus.translated or (initial and not initial.config.has_ctc):
            return None
        if initial and not initial.decoder:
            raise InputError(
                "the --init model has no decoder, so it cannot learn to translate. Tune it on transcripts, "
                "with --source-lang alone, and give `transcribe` a --translator"
            )
        return "transcript" if self._transcripts else "translation"

    def _spoken_language(self, initial: SpeechModel | None) -> str | None:
        """A model with language tags must be told one, so one that the user has not named is detected."""
        data = self._recipe.data
        is_mms = (
            initial and isinstance(initial.config, Wav2Vec2Config) and initial.config.wav2vec2.adapter_dim
        )
        if initial and is_mms and differ(initial.config.source_lang, data.source_lang):
            log.warning(
                f"This starts from the adapters and alphabet for {initial.config.source_lang}. If MMS has "
                f"{data.source_lang}, get those with `dragoman import --source-lang`, and start from that."
            )
        if not (initial and (prompts := initial.config.prompts) and initial.config.language_tags):
            return data.source_lang
        named = data.source_lang or (data.target_lang if primary(data.target_lang or "en") != "en" else None)
        if named and prompts.add_languages(named, None) == prompts:
            return named
        longest = sorted(self.corpus.training, key=lambda each: -each.sound.samples)[:_DETECTED_FROM]
        recordings = [read_audio(each.utterance.clip, self.corpus.rate, []) for each in longest]
        found, share = speech_backend(initial).detect_language(recordings) or (None, 0.0)
        self.nearest_language = found
        if not named and share >= _SURE:
            log.info("The speech seems to be in the language %s; --source-lang overrides that.", found)
            return found
        if not named:
            log.warning(
                f"The speech is not clearly in any of the model's languages (the likeliest is {found}, "
                f"at {share:.0%}). It is taken for a new one with no name; --source-lang names it."
            )
        return named

    def _with_tag(
        self, config: SpeechConfig, tokenizers: TokenizerPair, spoken: str | None
    ) -> tuple[Prompts | None, TokenizerPair]:
        if not (config.prompts and config.language_tags):
            return config.prompts, tokenizers
        prompts = config.prompts.add_languages(spoken or _UNNAMED, None)
        tokenizers = tokenizers.extended(prompts.own_tags())
        if not spoken:
            # There is no language to ask for or to detect, so the prompt is always the same.
            task = "translate" if self._recipe.data.target_lang else "transcribe"
            prompts = Prompts(
                target=prompts.target.format(source=prompts.source_languages[_UNNAMED], task=task)
            )
        return prompts, tokenizers

    def _reach(self, recipe: Recipe, initial: SpeechModel | None) -> tuple[float, float]:
        """The seconds of the longest recording to take whole, and of the pieces of a longer one."""
        whole, piece = (
            _LENGTH_MARGIN * self._durations.max(),
            float(np.quantile(self._durations, _PIECE_QUANTILE)),
        )
        # A model keeps its reach only as long as it keeps its window.
        if initial and initial.config.features.fill_window == recipe.features.fill_window:
            whole, piece = max(whole, initial.config.whole_seconds), max(piece, initial.config.piece_seconds)
        if initial and not initial.config.has_ctc:
            window = _window_seconds(initial)
            return min(whole, window), min(piece, window - WINDOW_MARGIN_SECONDS)
        if table := position_limit(recipe.model.positions, recipe.model):
            whole = min(whole, (table - 1) * SUBSAMPLING * recipe.features.frame_seconds)
        return whole, piece

    def _speech_levels(self, recipe: Recipe) -> Levels | Literal[False]:
        """False if the voice detector misses much of the training audio, as it may with singing."""
        spoken, rate = [each for each in self.corpus.training if each.text], self.corpus.rate
        count = min(_LEVEL_UTTERANCES, int(_LEVEL_SECONDS / self._durations.mean()) + 1)
        sample = [
            read_audio(spoken[index].utterance.clip, rate, []) for index in sorted(spread(len(spoken), count))
        ]
        found = (speech_level(each, voiced_frames(each, rate), rate) for each in sample)
        if len(levels := [each for each in found if each is not None]) < _VOICED_SHARE * len(sample):
            log.info(
                "The voice detector finds no speech in much of this audio, so the model will go without it."
            )
            return False
        least, most = np.percentile(levels, [10, 90]).tolist()
        leeway = max(_LEAST_LEEWAY_DB, recipe.augment.gain_db / 2)
        return round(least - leeway, 1), round(most + leeway, 1)

    def _training_examples(self, tokenizers: TokenizerPair, model: SpeechModel | None) -> list[SpeechExample]:
        corpus, recipe = self.corpus, self._recipe
        if model and not model.config.has_ctc:
            kept = [each for _, each in self._within_window(corpus.training, recipe.augment.speeds, model)]
        else:
            kept = self._alignable(tokenizers, model)
        corpus.refuse_if_mostly_dropped(len(kept), len(corpus.training), "training", recipe.data.audio[0])
        return kept

    def _within_window(
        self, recordings: list[Recording], speeds: Sequence[float], model: SpeechModel
    ) -> list[tuple[Recording, SpeechExample]]:
        """Those that a decoder alone can take whole, each with the speeds at which it can."""
        window, kept = round(_window_seconds(model) * self.corpus.rate), []
        most_tokens = (model.decoder and model.decoder.longest_output) or 0
        for recording, example in zip(recordings, _examples(recordings, model.tokenizers), strict=True):
            if example.samples > window or len(example.labels) >= most_tokens:
                self.corpus.note(
                    "longer than the model's window, in audio or in text", recording, dropped=True
                )
            else:
                fitting = tuple(speed for speed in speeds if example.samples / speed <= window)
                kept.append((recording, example._replace(speeds=fitting or (1.0,))))
        if not kept:
            raise InputError(
                f"no utterance fits in {_window_seconds(model):g} seconds", recordings[0].utterance.file
            )
        return kept

    def _alignable(self, tokenizers: TokenizerPair, model: SpeechModel | None) -> list[SpeechExample]:
        """Those that CTC can align, each with the speeds at which it can."""
        corpus, recipe, kept = self.corpus, self._recipe, []
        frames = model.network.filterbank.frames if model else recipe.features.frames
        factor = model.config.subsampling if model else SUBSAMPLING
        for recording, example in zip(corpus.training, _examples(corpus.training, tokenizers), strict=True):
            needed = frames_needed(list(example.labels if example.transcript is None else example.transcript))
            # The resampler may round down.
            fitting = [
                speed
                for speed in (1.0, *recipe.augment.speeds)
                if subsampled(frames(int(example.samples / speed) - (speed != 1)), factor) >= needed
            ]
            if 1.0 not in fitting:
                corpus.note("more labels than the audio has frames for", recording, dropped=True)
                continue
            if len(fitting) <= len(recipe.augment.speeds):
                corpus.note("too many labels to be sped up, so it is not", recording, dropped=False)
            kept.append(example._replace(speeds=tuple(fitting[1:] or fitting)))
        return kept

    def _note_oddities(self) -> None:
        corpus, paces = self.corpus, np.array(list(map(len, self._texts))) / self._durations
        usual, copies = np.median(paces[paces > 0]), Counter[object]()
        for recording, pace in zip(corpus.training, paces, strict=True):
            copies[recording.sound] += 1
            tests = {
                "an empty transcript": not recording.text,
                "far more or less text than is usual for its length, as with a wrong transcript": (
                    pace > _ODD_PACE * usual or 0 < pace < usual / _ODD_PACE
                ),
                "clipped audio": recording.sound.clipped_share > _CLIPPED_SHARE,
                "a repeat of an earlier recording": copies[recording.sound] > 1,
            }
            for kind in filter(tests.get, tests):
                corpus.note(kind, recording, dropped=False)


def _tokenizer(
    own: Tokenizer | None, config: TokenizerConfig, texts: list[str], known: list[str]
) -> TokenizerPair:
    """A new one; or a model's `own`, with the characters of the `known` texts."""
    if own is None:
        return target_tokenizer(config, texts)
    return with_characters(in_case_of(TokenizerPair(own, own), texts), [], known)


def _examples(recordings: list[Recording], tokenizers: TokenizerPair) -> list[SpeechExample]:
    encoded = tokenizers.target.encode([each.text for each in recordings])
    heard = tokenizers.source.encode([each.transcript for each in recordings])
    return [
        SpeechExample(
            each.utterance.clip,
            each.sound.samples,
            np.array(labels, np.int32),
            each.place,
            each.utterance.file,
            None if tokenizers.shared else np.array(transcript, np.int32),
        )
        for each, labels, transcript in zip(recordings, encoded, heard, strict=True)
    ]


def _window_seconds(model: SpeechModel) -> float:
    return (model.network.encoder.position_limit or 0) * model.network.frame_seconds


def _check_positions(recipe: Recipe, examples: list[SpeechExample]) -> None:
    shape = recipe.model
    table = position_limit(shape.positions, shape) or position_limit(
        shape.decoder_positions or shape.positions, shape
    )
    for example in examples:
        frames = subsampled(recipe.features.frames(int(example.samples / min(example.speeds))))
        if table and max(frames, len(example.labels)) >= table:
            raise InputError(
                f"too long for model.max_positions ({table}); raise it in a new run", example.place
            )


def _length(examples: list[SpeechExample], rate: int) -> str:
    seconds = sum(each.samples for each in examples) / rate
    unit, size = ("hours", 3600) if seconds >= 3600 else ("minutes", 60)
    return f"{seconds / size:,.1f} {unit}"
