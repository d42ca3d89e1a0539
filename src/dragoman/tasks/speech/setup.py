"""Sets up speech recognition. `tasks/setup.py` says what each function is for."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dragoman import limits
from dragoman.audio.decoding import read_audio
from dragoman.config.schema import Recipe
from dragoman.config.settings import Settings, combine, to_recipe
from dragoman.corpora.problems import Problems
from dragoman.corpora.speech.corpus import Recording, SpeechCorpus
from dragoman.errors import InputError
from dragoman.folder.config import SpeechConfig
from dragoman.folder.model import SpeechModel
from dragoman.inference.speech import whisper
from dragoman.inference.speech.recognizer import Recognizer
from dragoman.iteration import spread
from dragoman.models.speech import frames_needed
from dragoman.nn.conformer import SUBSAMPLING, subsampled
from dragoman.nn.positions import position_limit
from dragoman.tasks.setup import Findings
from dragoman.tasks.speech import defaults
from dragoman.tasks.speech.loading import SpeechExample
from dragoman.tasks.speech.task import SpeechTask
from dragoman.tasks.text.check import describe_lengths
from dragoman.text.languages import primary, written_without_spaces
from dragoman.tokenizers import Tokenizer, TokenizerPair, target_tokenizer
from dragoman.training import distributed

MODEL = SpeechModel
PRESETS = defaults.PRESETS

_NORMALISATION_SECONDS = 1800
# The decoder does best on pieces of a usual length: a longer one tends to hold two utterances.
_PIECE_QUANTILE = 0.6
# An utterance a little longer than any in training is still better left whole.
_LENGTH_MARGIN = 1.25
_CLIPPED_SHARE = 0.01
_ODD_PACE = 4
_DETECTED_FROM = 5
# Thai to Myanmar, Khmer, Japanese and Chinese.
_UNSPACED_LETTER = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]")

log = logging.getLogger(__name__)


def read(recipe: Recipe, folder: Path | None, problems: Problems) -> SpeechCorpus:
    return SpeechCorpus(recipe, folder, problems, distributed.rank())


def design(
    given: Settings, initial: SpeechModel | None, corpus: SpeechCorpus, folder: Path, device: torch.device
) -> tuple[Recipe, SpeechModel]:
    chosen, tokenizers = _choose_tokenizers(given, initial, corpus)
    texts, durations = [each.text for each in corpus.training], _durations(corpus)
    tokens = sum(map(len, tokenizers.target.encode(texts))) + len(texts)
    chosen |= defaults.choose(
        given, durations, tokens, tokenizers.target.size, device, initial.config if initial else None
    )
    longest = max(each.sound.samples for each in corpus.training + corpus.dev) / min(
        to_recipe(given).augment.speeds
    )
    frames = subsampled(to_recipe(given).features.frames(int(longest)))
    chosen["model.max_positions"] = min(max(128, 2 * frames), 2 * limits.OUTPUT_TOKENS)
    spaced = _has_spaces(given, texts)
    chosen["validation.metric"] = "wer" if spaced else "cer"
    found = _spoken_language(given, initial, corpus) if initial and initial.language_tags else {}
    recipe = to_recipe(combine(chosen, given, found))

    whole, piece = _LENGTH_MARGIN * durations.max(), np.quantile(durations, _PIECE_QUANTILE)
    # Whisper keeps its reach only as long as it keeps its window.
    if initial and initial.config.features.fill_window == recipe.features.fill_window:
        whole, piece = max(whole, initial.config.whole_seconds), max(piece, initial.config.piece_seconds)
    facts: dict[str, Any] = {}
    if initial and (inherited := initial.config.whisper):
        window = inherited.window_frames * initial.network.frame_seconds
        whole, piece = min(whole, window), min(piece, window - whisper.WINDOW_MARGIN_SECONDS)
        # What the transcripts hold must be possible to write.
        used = {token for tokens in tokenizers.target.encode(texts) for token in tokens}
        suppressed = tuple(token for token in inherited.suppressed if token not in used)
        facts = {"pretrained": initial.config.pretrained, "prompts": initial.config.prompts}
        facts["whisper"] = inherited.model_copy(update={"suppressed": suppressed})
    elif table := position_limit(recipe.model.positions, recipe.model):
        whole = min(whole, (table - 1) * SUBSAMPLING * recipe.features.frame_seconds)
    config = SpeechConfig.of(
        recipe,
        tokenizer=tokenizers.description(),
        whole_seconds=round(whole, 2),
        piece_seconds=round(min(piece, whole), 2),
        spaces_between_words=spaced,
        **facts,
    )
    model = SpeechModel.create(config, tokenizers)
    if not initial:
        sample = sorted(spread(len(durations), int(_NORMALISATION_SECONDS / durations.mean())))
        clips = [corpus.training[index].utterance.clip for index in sample]
        model.conformer.filterbank.fit(torch.from_numpy(read_audio(clip, corpus.rate, [])) for clip in clips)
    return recipe, model


def task(recipe: Recipe, model: SpeechModel, corpus: SpeechCorpus, folder: Path) -> SpeechTask:
    model, tokenizer = model.with_languages(None, None), model.tokenizers.target
    if model.config.whisper:
        corpus.dev = [each for each, _ in _fitting_window(corpus.dev, (1.0,), model, corpus)]
    training, dev = _training_examples(recipe, tokenizer, corpus, model), _examples(corpus.dev, tokenizer)
    table = model.network.encoder.position_limit or model.network.decoder.position_limit
    for example in training + dev if table and not model.config.whisper else []:
        frames = subsampled(recipe.features.frames(int(example.samples / min(example.speeds))))
        if max(frames, len(example.labels)) >= (table or 0):
            raise InputError(
                f"too long for model.max_positions ({table}); raise it in a new run", example.place
            )
    corpus.problems.warn()
    origin = "held out of them, as no development set was given" if corpus.held_out else "for development"
    if len(dev) < corpus.dev_count:
        origin += f" (of {corpus.dev_count:,}; see validation.max_examples)"
    log.info(
        f"Data: {len(training):,} training utterances ({_length(training, corpus.rate)}) and {len(dev):,} "
        f"{origin}. Vocabulary: {tokenizer.size:,}."
    )
    return SpeechTask(model, training, dev, [each.text for each in corpus.dev], recipe)


def for_users(model: SpeechModel) -> Recognizer:
    return Recognizer(model)


def check(given: Settings, initial: SpeechModel | None, corpus: SpeechCorpus) -> Findings:
    tokenizer = _choose_tokenizers(given, initial, corpus)[1].target
    training = _training_examples(to_recipe(given), tokenizer, corpus, initial)
    _note_oddities(corpus)
    median, most, longest = np.percentile([each.samples / corpus.rate for each in training], [50, 99, 100])
    speakers = {each.utterance.speaker for each in corpus.training} - {None}
    facts = {
        "Training": f"{len(training):,} utterances" + (f" of {len(speakers):,} speakers" if speakers else ""),
        "Development": f"{corpus.dev_count:,} utterances"
        + (", held out of the training files" if corpus.held_out else ""),
        "Dropped": f"{corpus.problems.dropped:,}",
        "Vocabulary": f"{tokenizer.size:,}",
        "Audio": f"{_length(training, corpus.rate)}; median length {median:.1f} s, "
        f"99% within {most:.1f} s, longest {longest:.1f} s",
        "Text": describe_lengths([len(each.labels) for each in training]),
    }
    return Findings(facts, corpus.problems.messages())


def _choose_tokenizers(
    given: Settings, initial: SpeechModel | None, corpus: SpeechCorpus
) -> tuple[Settings, TokenizerPair]:
    texts = [each.text for each in corpus.training if each.text]
    if not texts:
        raise InputError("every transcript is empty", corpus.training[0].utterance.file)
    if initial:
        return {}, initial.tokenizers
    chosen = {} if given.get("tokenizer.from") else defaults.tokenizer(texts, given)
    return chosen, target_tokenizer(to_recipe(combine(chosen, given)).tokenizer, texts)


def _examples(recordings: list[Recording], tokenizer: Tokenizer) -> list[SpeechExample]:
    encoded = tokenizer.encode([each.text for each in recordings])
    return [
        SpeechExample(
            each.utterance.clip, each.sound.samples, np.array(labels, np.int32), (1.0,), each.place,
            each.utterance.file,
        )
        for each, labels in zip(recordings, encoded, strict=True)
    ]  # fmt: skip


def _training_examples(
    recipe: Recipe, tokenizer: Tokenizer, corpus: SpeechCorpus, model: SpeechModel | None
) -> list[SpeechExample]:
    if model and model.config.whisper:
        kept = [each for _, each in _fitting_window(corpus.training, recipe.augment.speeds, model, corpus)]
    else:
        kept = _alignable(recipe, tokenizer, corpus)
    corpus.refuse_if_mostly_dropped(len(kept), len(corpus.training), "training", recipe.data.audio[0])
    return kept


def _fitting_window(
    recordings: list[Recording], speeds: Sequence[float], model: SpeechModel, corpus: SpeechCorpus
) -> list[tuple[Recording, SpeechExample]]:
    """Those that Whisper can hear and write whole, each with the speeds at which it can."""
    network, kept = model.network, []
    window = (network.encoder.position_limit or 0) * model.frame_samples
    for recording, example in zip(recordings, _examples(recordings, model.tokenizers.target), strict=True):
        if example.samples > window or len(example.labels) >= (network.longest_output or 0):
            corpus.note("longer than Whisper's window, in audio or in text", recording, dropped=True)
        else:
            fitting = tuple(speed for speed in speeds if example.samples / speed <= window)
            kept.append((recording, example._replace(speeds=fitting or (1.0,))))
    if not kept:
        raise InputError(
            f"no utterance fits in {window / corpus.rate:g} seconds", recordings[0].utterance.file
        )
    return kept


def _alignable(recipe: Recipe, tokenizer: Tokenizer, corpus: SpeechCorpus) -> list[SpeechExample]:
    """Those that CTC can align, each with the speeds at which it can."""
    kept = []
    for recording, example in zip(corpus.training, _examples(corpus.training, tokenizer), strict=True):
        needed = frames_needed(list(example.labels))
        # The resampler may round down.
        fitting = [
            speed
            for speed in (1.0, *recipe.augment.speeds)
            if subsampled(recipe.features.frames(int(example.samples / speed) - (speed != 1))) >= needed
        ]
        if 1.0 not in fitting:
            corpus.note("more labels than the audio has frames for", recording, dropped=True)
            continue
        if len(fitting) <= len(recipe.augment.speeds):
            corpus.note("too many labels to be sped up, so it is not", recording, dropped=False)
        kept.append(example._replace(speeds=tuple(fitting[1:] or fitting)))
    return kept


def _spoken_language(given: Settings, initial: SpeechModel, corpus: SpeechCorpus) -> Settings:
    """Whisper is told the language, so one that the user has not named is detected."""
    if given.get("data.source_lang"):
        return {}
    if primary(written := given.get("data.target_lang") or "en") != "en":
        return {"data.source_lang": written}
    longest = sorted(corpus.training, key=lambda each: -each.sound.samples)[:_DETECTED_FROM]
    language = whisper.language_of(
        initial, [read_audio(each.utterance.clip, corpus.rate, []) for each in longest]
    )
    log.info("The speech seems to be in the language %s; --source-lang overrides that.", language)
    return {"data.source_lang": language}


def _note_oddities(corpus: SpeechCorpus) -> None:
    paces = np.array([len(each.text) for each in corpus.training]) / _durations(corpus)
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


def _has_spaces(given: Settings, texts: list[str]) -> bool:
    if language := given.get("data.target_lang") or given.get("data.source_lang"):
        return not written_without_spaces(language)
    sample = "".join(texts[:: 1 + len(texts) // 1000])
    return 2 * len(_UNSPACED_LETTER.findall(sample)) < len(sample)


def _durations(corpus: SpeechCorpus) -> np.ndarray:
    return np.array([each.sound.samples for each in corpus.training]) / corpus.rate


def _length(examples: list[SpeechExample], rate: int) -> str:
    seconds = sum(each.samples for each in examples) / rate
    unit, size = ("hours", 3600) if seconds >= 3600 else ("minutes", 60)
    return f"{seconds / size:,.1f} {unit}"
