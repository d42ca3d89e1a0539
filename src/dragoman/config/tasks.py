"""Which task the settings are for, and which keys mean something to it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from dragoman.errors import InputError

TaskName = Literal["translation", "speech", "language"]

TITLES: dict[TaskName, str] = {
    "translation": "translation",
    "speech": "speech recognition",
    "language": "a language model",
}
_DATA: dict[TaskName, tuple[str, ...]] = {
    "translation": ("source", "target", "pairs"),
    "speech": ("audio",),
    "language": ("text",),
}
TRAINING_FILES = tuple(f"data.{name}" for names in _DATA.values() for name in names)
DEV_FILES = tuple(f"data.dev_{name}" for names in _DATA.values() for name in names)

_METRICS: dict[TaskName, tuple[str, ...]] = {
    "translation": ("bleu", "loss", "accuracy"),
    "speech": ("wer", "cer", "loss", "accuracy"),
    "language": ("loss", "accuracy"),
}
_TRANSLATION_KEYS = (
    *("data.source", "data.target", "data.pairs", "data.dev_source", "data.dev_target", "data.dev_pairs"),
    *("tokenizer.shared", "tokenizer.target_from", "tokenizer.bpe_codes", "tokenizer.moses"),
    *("tokenizer.lowercase", "tokenizer.truecase_model", "streaming.wait_k", "prime"),
)
_SPEECH_KEYS = (
    *("data.audio", "data.dev_audio", "data.max_seconds", "data.workers", "features", "augment"),
    *("model.conv_kernel", "model.front_channels", "loss.ctc_weight", "batch.seconds", "batch.micro_seconds"),
    *("validation.beam", "validation.beam_every", "search.ctc_weight"),
    *("streaming.chunk_ms", "streaming.context_ms"),
)
_LANGUAGE_KEYS = ("data.text", "data.dev_text")
_TEXT_KEYS = ("data.max_length", "batch.tokens", "batch.micro_tokens")
_SOURCE_KEYS = ("model.encoder_layers", "model.cross_positions", "streaming", "search")
# Keys, and whole sections, that a task has no use for.
_UNUSED: dict[TaskName, set[str]] = {
    "translation": {*_SPEECH_KEYS, *_LANGUAGE_KEYS},
    "speech": {*_TRANSLATION_KEYS, *_LANGUAGE_KEYS, *_TEXT_KEYS},
    "language": {*_TRANSLATION_KEYS, *_SPEECH_KEYS, *_SOURCE_KEYS},
}


def task_of(settings: Mapping[str, Any]) -> TaskName:
    """The data says what the task is."""
    flags = {
        task: "--" + key.removeprefix("data.").replace("_", "-")
        for task, names in _DATA.items()
        for key in (*(f"data.dev_{name}" for name in names), *(f"data.{name}" for name in names))
        if settings.get(key)
    }
    if len(flags) > 1:
        raise InputError(f"{' and '.join(flags.values())} are data for different tasks; give one kind")
    if not any(settings.get(key) for key in TRAINING_FILES):
        raise InputError("no training data: give --source FILE --target FILE, --pairs, --audio or --text")
    return next(iter(flags))


def applies(key: str, task: TaskName) -> bool:
    return not _UNUSED[task] & {key, key.partition(".")[0]}


def check_metric(metric: str | None, task: TaskName) -> None:
    if metric and metric not in _METRICS[task]:
        choices = ", ".join(_METRICS[task])
        raise InputError(f"validation.metric cannot be {metric} for {TITLES[task]}; choose from {choices}")


def dumped(section: Mapping[str, Any], task: TaskName, prefix: str = "") -> dict[str, Any]:
    """A tree of settings without the keys that the task has no use for."""
    return {
        key: dumped(value, task, f"{key}.") if isinstance(value, Mapping) and not prefix else value
        for key, value in section.items()
        if applies(prefix + key, task)
    }
