"""Sets up speech recognition. `tasks/setup.py` says what each function is for."""

from __future__ import annotations

import logging
import re
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from dragoman import limits
from dragoman.config.schema import Recipe
from dragoman.config.settings import Settings, combine, to_recipe
from dragoman.data.audio.decoding import read_audio
from dragoman.data.languages import written_without_spaces
from dragoman.data.problems import Problems
from dragoman.data.tokenizers import Tokenizer, TokenizerPair, target_tokenizer
from dragoman.errors import InputError
from dragoman.models.recognition import frames_needed
from dragoman.nn.conformer import SUBSAMPLING, subsampled
from dragoman.nn.positions import position_limit
from dragoman.tasks.setup import Findings
from dragoman.tasks.speech import defaults
from dragoman.tasks.speech.corpus import Recording, SpeechCorpus
from dragoman.tasks.speech.loading import SpeechExample
from dragoman.tasks.speech.model import SpeechConfig, SpeechModel
from dragoman.tasks.speech.recognizer import Recognizer
from dragoman.tasks.speech.task import SpeechTask
from dragoman.tasks.text.check import describe_lengths
from dragoman.tasks.text.corpus import spread

MODEL = SpeechModel
PRESETS = defaults.PRESETS

_NORMALISATION_SECONDS = 1800
# The decoder does best on pieces of a usual length: a longer one tends to hold two utterances.
_PIECE_QUANTILE = 0.6
# An utterance a little longer than any in training is still better left whole.
_LENGTH_MARGIN = 1.25
_CLIPPED_SHARE = 0.01
_ODD_PACE = 4
# Thai to Myanmar, Khmer, Japanese and Chinese.
_UNSPACED_LETTER = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]")

log = logging.getLogger(__name__)


def read(recipe: Recipe, folder: Path | None, problems: Problems) -> SpeechCorpus:
    return SpeechCorpus(recipe, folder, problems)


def design(
    given: Settings, initial: SpeechModel | None, corpus: SpeechCorpus, folder: Path, device: torch.device
) -> tuple[Recipe, SpeechModel]:
    chosen, tokenizers = _choose_tokenizers(given, initial, corpus)
    texts, durations = [each.text for each in corpus.training], _durations(corpus)
    tokens = sum(map(len, tokenizers.target.encode(texts))) + len(texts)
    chosen |= defaults.choose(given, durations, tokens, tokenizers.target.size, device)
    longest = max(each.sound.samples for each in corpus.training + corpus.dev) / min(
        to_recipe(given).augment.speeds
    )
    frames = subsampled(to_recipe(given).features.frames(int(longest)))
    chosen["model.max_positions"] = min(max(128, 2 * frames), 2 * limits.OUTPUT_TOKENS)
    spaced = _has_spaces(given, texts)
    chosen["validation.metric"] = "wer" if spaced else "cer"
    recipe = to_recipe(combine(chosen, given))

    whole, piece = _LENGTH_MARGIN * durations.max(), np.quantile(durations, _PIECE_QUANTILE)
    if initial:
        whole, piece = max(whole, initial.config.whole_seconds), max(piece, initial.config.piece_seconds)
    if table := position_limit(recipe.model.positions, recipe.model):
        whole = min(whole, (table - 1) * SUBSAMPLING * recipe.features.frame_seconds)
    config = SpeechConfig.of(
        recipe,
        tokenizer=tokenizers.description(),
        whole_seconds=round(whole, 2),
        piece_seconds=round(min(piece, whole), 2),
        spaces_between_words=spaced,
    )
    model = SpeechModel.create(config, tokenizers)
    if not initial:
        sample = sorted(spread(len(durations), int(_NORMALISATION_SECONDS / durations.mean())))
        clips = [corpus.training[index].utterance.clip for index in sample]
        model.network.filterbank.fit(torch.from_numpy(read_audio(clip, corpus.rate)) for clip in clips)
    return recipe, model


def task(recipe: Recipe, model: SpeechModel, corpus: SpeechCorpus, folder: Path) -> SpeechTask:
    tokenizer = model.tokenizers.target
    training, dev = _training_examples(recipe, tokenizer, corpus), _examples(corpus.dev, tokenizer)
    table = model.network.encoder.position_limit or model.network.decoder.position_limit
    for example in training + dev if table else []:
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
    training = _training_examples(to_recipe(given), tokenizer, corpus)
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
        SpeechExample(each.utterance.clip, each.sound.samples, np.array(labels, np.int32), (1.0,), each.place)
        for each, labels in zip(recordings, encoded, strict=True)
    ]


def _training_examples(recipe: Recipe, tokenizer: Tokenizer, corpus: SpeechCorpus) -> list[SpeechExample]:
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
    corpus.refuse_if_mostly_dropped(len(kept), len(corpus.training), "training", recipe.data.audio[0])
    return kept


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
