"""What is chosen for the settings that the user leaves open. `docs/training.md` and `speech.md` list it."""

import math
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dragoman import limits
from dragoman.batches.plan import RUN_TOKENS
from dragoman.config.schema import Preset, Recipe, TaskName
from dragoman.config.settings import Settings, combine, flatten, settings_of, task_of, to_recipe
from dragoman.folder.config import Description, Pretrained, SpeechConfig, Wav2Vec2Config
from dragoman.nn.conformer import SUBSAMPLING, subsampled

Lookup = Mapping[str, Any]


class Size(NamedTuple):
    """A preset. It is chosen from this much data, if the budget trains on this much: tokens, or seconds."""

    shape: tuple[object, ...]  # as many of the values in `_SHAPE` as the network has
    least_data: float
    least_training: float

    @property
    def settings(self) -> Settings:
        return {f"model.{key}": value for key, value in zip(_SHAPE, self.shape, strict=False)}


_SHAPE = ("dim", "heads", "ffn_dim", "decoder_layers", "encoder_layers", "conv_kernel", "front_channels")
_HOUR = 3600
PRESETS: dict[TaskName, dict[Preset, Size]] = {
    "translation": {
        "tiny": Size((128, 4, 384, 2, 4), 0, 0),
        "small": Size((256, 4, 1024, 3, 6), 4e5, 2e7),
        "base": Size((512, 8, 2048, 6, 6), 1e7, 5e8),
        "big": Size((1024, 16, 4096, 6, 6), 1e8, 3e9),
    },
    "language": {
        "tiny": Size((128, 4, 384, 3), 0, 0),
        "small": Size((256, 4, 1024, 6), 1e6, 2e7),
        "base": Size((512, 8, 2048, 8), 2e7, 5e8),
        "big": Size((768, 12, 3072, 12), 2e8, 3e9),
    },
    "speech": {
        "tiny": Size((96, 4, 256, 2, 4, 15, (8, 16)), 0, 0),
        "small": Size((192, 4, 768, 3, 8, 15, (32, 32)), 5 * _HOUR, 300 * _HOUR),
        "base": Size((256, 4, 1024, 6, 12, 31, (64, 32)), 50 * _HOUR, 3000 * _HOUR),
        "big": Size((512, 8, 2048, 6, 12, 31, (64, 32)), 500 * _HOUR, 30_000 * _HOUR),
    },
}
_FALLBACKS = settings_of(Recipe())
_BYTES_A_TOKEN = 4
# Tuning the search could undo a user's choice of any of these.
TUNED_KEYS = ("length_penalty", "min_length", "min_length_ratio", "no_repeat_ngram", "copy_unknown")


class Machine(NamedTuple):
    is_gpu: bool
    flops: float  # nominal, so that the same command always gets the same settings
    precision: str  # the quickest
    spare_cores: int


@dataclass(frozen=True)
class Statistics:
    """Of the training data."""

    characters: float  # on the target side; for text, bytes
    alphabet: int
    is_split: bool = False  # with @@
    length_limit: int | None = None  # what the tables of positions leave for a text, in tokens
    # Of speech.
    seconds: float = 0.0
    median_seconds: float = 0.0
    frame_seconds: float = 0.0
    has_spaces: bool = True
    translated: bool = False
    # Once it has been tokenised.
    tokens: int = 0
    vocabulary: int = 0
    shares_vocabulary: bool = False
    longest: int = 0  # in positions
    length_ratio: float = 0.0  # of target to source, at the far end of the usual


def defaults(
    given: Settings, machine: Machine, initial: Description | None = None, data: Statistics | None = None
) -> Settings:
    """A pure function. The more is known of the data, the more it chooses; no choice is ever revised."""
    run = _Run(given, machine, initial, data or Statistics(0, 0))
    # 1. What follows from the user's own settings, and from the model to start from.
    run.choose(_before_reading(run))
    run.choose(inherited(initial) if initial else {})
    if not data:
        return run.chosen

    # 2. The tokenizer.
    run.is_brief = _is_brief(run)
    run.choose(_brief_model(run) if run.is_brief else {})
    run.choose({"data.max_length": data.length_limit} if data.length_limit else {})
    # A recogniser that learns to translate needs pieces for the other language.
    was_recogniser = isinstance(initial, SpeechConfig) and initial.has_ctc and not initial.translates
    if not initial or (data.translated and was_recogniser):
        run.choose(_speech_tokenizer(run) if run.is_speech else _text_tokenizer(run))
    if not data.tokens:
        return run.chosen

    # 3. The budget, and the largest model that it and the data are worth.
    amount = data.seconds if run.is_speech else data.tokens
    epochs = _usual_epochs(run, amount)
    run.choose({"budget.epochs": max(3, epochs // 5) if run.pretrained else epochs})
    run.choose(_architecture(run, amount))

    # 4. The batch, and so the number of updates.
    trained = _trained(run, run.settings, amount, data.vocabulary)
    batch = run.settled.get(run.batch_key) or _batch_size(run, trained)
    steps = run.settings["budget.steps"] or max(1, trained / min(batch, amount))
    run.choose({run.batch_key: batch})

    # 5. The optimiser, the schedule, and what is particular to the task.
    run.choose(_brief_updates(run) if _is_brief_and_primed(run) else {})
    run.choose(_optimisation(run, steps))
    run.choose(_for_speech(run, trained, steps) if run.is_speech else _for_text(run, trained))
    return run.chosen


def resolved(
    given: Settings, machine: Machine, initial: Description | None = None, data: Statistics | None = None
) -> Recipe:
    return to_recipe(combine(defaults(given, machine, initial, data), given))


@dataclass
class _Run:
    given: Settings
    machine: Machine
    initial: Description | None
    data: Statistics
    chosen: Settings = field(default_factory=dict)
    is_brief: bool = False

    def __post_init__(self) -> None:
        self.task = task_of(self.given)
        self.is_speech = self.task == "speech"
        self.batch_key = "batch.seconds" if self.is_speech else "batch.tokens"
        self.pretrained = self.initial.pretrained if self.initial else None
        self.settled = ChainMap(self.given, self.chosen)
        self.settings = self.supposing({})

    def choose(self, choices: Settings) -> None:
        self.chosen.update(choices | self.chosen)

    def supposing(self, choices: Settings) -> Lookup:
        return ChainMap(self.given, self.chosen, choices, _FALLBACKS)


def _before_reading(run: _Run) -> Settings:
    given = run.given
    # In a short time budget, a large development set would leave little for training. Imported models
    # are far larger than those that the same budget would train from nothing.
    most = (
        (20 if run.is_speech else 150) * given.get("budget.minutes", math.inf) / (6 if run.pretrained else 1)
    )
    chosen: Settings = {
        "validation.max_examples": int(np.clip(most, 50, _FALLBACKS["validation.max_examples"]))
    }
    if any(key.startswith("streaming.") for key in given):
        chosen["streaming.enabled"] = True
    if len(given.get("streaming.wait_k") or given.get("streaming.chunk_ms") or ()) == 1:
        chosen["streaming.whole_share"] = 0.0
    if run.initial and run.pretrained:
        # Frozen, the tokens that a small corpus lacks keep their meaning; and a step costs less.
        frozen = "embeddings" if run.initial.model.decoder_layers else "front_end"
        chosen |= {"optimizer.name": "adamw", "freeze": [frozen], "checkpoint.average": 1}
    return chosen


def inherited(initial: Description) -> Settings:
    """What a run takes over from the model that it starts from."""
    stored = flatten(initial.model_dump(mode="json"))
    sections = ["model.", "features."] + ["streaming."] * stored.get("streaming.enabled", False)
    if initial.pretrained and initial.task == "speech":
        sections.append("search.")
    # A model of ours gets the dropout that suits the new data, and has been through the streaming warm-up.
    anew = ["features.fill_window", "streaming.warmup_share"] + ["model.dropout"] * (not initial.pretrained)
    taken = {
        key: value for key, value in stored.items() if key.startswith(tuple(sections)) and key not in anew
    }
    # The nearest in width, whose optimiser suits this model too.
    widths = {name: size.settings["model.dim"] for name, size in PRESETS[initial.task].items()}
    return taken | {"preset": min(widths, key=lambda name: abs(math.log(widths[name] / initial.model.dim)))}


def _is_brief(run: _Run) -> bool:
    """A run too short to see its data twice is held back by the cost of an update, not the model's size."""
    sections = {key.partition(".")[0] for key in run.given}
    if (
        run.task != "translation"
        or sections & {"preset", "model", "init"}
        or run.settings["streaming.enabled"]
    ):
        return False
    tokens, trained = _rough_tokens(run)
    return trained <= min(800_000, 2 * tokens)


def _is_brief_and_primed(run: _Run) -> bool:
    return run.is_brief and run.settings["optimizer.name"] == "muon" and run.given.get("prime") is not False


def _brief_model(run: _Run) -> Settings:
    # Its few checkpoints lie too far apart for their mean to be any good.
    chosen: Settings = {"checkpoint.average": 1, "model.encoder_layers": 2}
    chosen |= {"optimizer.quick_muon": True, "optimizer.momentum": 0.9}
    # The output layer is then spared the source language's pieces.
    return (
        chosen
        if any(key.startswith("tokenizer.") for key in run.given)
        else chosen | {"tokenizer.shared": False}
    )


def _brief_updates(run: _Run) -> Settings:
    # The primed embeddings know more than so few updates could teach them, so the layers lead.
    chosen: Settings = {"optimizer.lr": 0.016, "optimizer.embedding_lr_share": 0.25}
    chosen |= {"optimizer.weight_decay": 0.05, "optimizer.betas": [0.9, 0.998], "schedule.decay_share": 0.5}
    if not run.machine.is_gpu and run.settings["batch.tokens"] <= RUN_TOKENS:
        chosen |= {"loss.sampled_tokens": 640, "batch.sort": "longest"}
    return chosen


def _text_tokenizer(run: _Run) -> Settings:
    """Enough pieces to shorten the text, yet few enough that training sees each of them often."""
    steps = ("tokenizer.bpe_codes", "tokenizer.moses", "tokenizer.truecase_model", "tokenizer.lowercase")
    chosen: Settings = (
        {"tokenizer.type": "words"} if run.data.is_split or any(map(run.given.get, steps)) else {}
    )
    if run.supposing(chosen)["tokenizer.type"] == "words" or run.given.get("tokenizer.from"):
        return chosen
    # One language needs about two thirds of the pieces that two need together. A brief run gains from
    # more, if priming gives the rare ones their meaning.
    share = 1 if run.settings["tokenizer.shared"] or _is_brief_and_primed(run) else 2 / 3
    pieces = 10 * math.sqrt(min(_rough_tokens(run))) * share
    size = round(pieces + 2 * max(0, run.data.alphabet - 200), -2)
    return chosen | {"tokenizer.size": int(np.clip(size, 500, 32_000))}


def _speech_tokenizer(run: _Run) -> Settings:
    if run.given.get("tokenizer.from"):
        return {}
    # Less than some 20 hours of speech shows most subwords too seldom. In a script of thousands of
    # characters, each is a word or a syllable already.
    data = run.data
    # A translation has no sounds to spell, and its decoder does better with words.
    subwords = (data.characters >= 10**6 or data.translated) and data.alphabet < 1000
    kind = run.given.get("tokenizer.type") or (
        "unigram" if subwords or "tokenizer.size" in run.given else "characters"
    )
    size = int(np.clip(round((2.5 if data.translated else 0.7) * data.characters**0.5, -2), 400, 5000))
    return {"tokenizer.type": kind, "tokenizer.size": None if kind in ("characters", "words") else size}


def _architecture(run: _Run, amount: float) -> Settings:
    presets, has_budget = PRESETS[run.task], any(key.startswith("budget.") for key in run.given)

    def is_worthwhile(size: Size) -> bool:
        settings = run.supposing(size.settings)
        trained = _trained(run, settings, amount, run.data.vocabulary)
        hours = trained / _speed(run, settings, run.data.vocabulary) / _HOUR
        is_affordable = has_budget or hours < (72 if run.machine.is_gpu else 4)
        return amount >= size.least_data and trained >= size.least_training and is_affordable

    worthwhile = [name for name, size in presets.items() if is_worthwhile(size)]
    preset: Preset = run.settled.get("preset") or (worthwhile[-1] if worthwhile else "tiny")
    chosen = {"preset": preset, **presets[preset].settings}
    chosen["optimizer.name"] = "adamw" if preset in ("base", "big") else "muon"
    if dim := run.given.get("model.dim"):
        chosen["model.ffn_dim"] = (3 if dim <= 128 else 4) * dim
        chosen["model.heads"] = next((n for n in range(max(4, dim // 64), 0, -1) if dim % (2 * n) == 0), 1)
    is_causal = run.task == "translation" and run.settings["streaming.enabled"]
    if is_causal and chosen["model.encoder_layers"] > chosen["model.decoder_layers"]:
        # A causal encoder cannot tell a word what follows it, which leaves more for the decoder to do.
        chosen["model.encoder_layers"] -= 1
        chosen["model.decoder_layers"] += 1
    return chosen


def _optimisation(run: _Run, steps: float) -> Settings:
    muon = run.settings["optimizer.name"] == "muon"
    validations = 2.5 if run.pretrained or run.settings["checkpoint.average"] == 1 else 6
    validate_every = int(np.clip(round(steps / validations, -1), 50, 5000))
    return {
        "precision": run.machine.precision,
        "model.max_positions": int(np.clip(2 * run.data.longest, 128, 2 * limits.OUTPUT_TOKENS)),
        "model.tie_embeddings": "all" if run.data.shares_vocabulary else "output",
        "optimizer.lr": default_lr(run.settings, run.pretrained),
        "optimizer.weight_decay": 0.1 if muon else 0.01,
        "schedule.warmup_steps": int(np.clip(steps * (0.03 if muon else 0.1), min(10, steps // 4), 4000)),
        "validation.every_steps": validate_every,
        "checkpoint.every_steps": min(1000, validate_every),
        "log.every_steps": 10 if steps < 500 else 50,
    }


def _for_text(run: _Run, trained: float) -> Settings:
    settings, tokens = run.settings, run.data.tokens
    chosen: Settings = {
        "model.dropout": _dropout(run, trained / tokens, tokens),
        # A small update of sorted text would see one length alone, and teach less than its speed gains.
        "batch.sort": "none" if settings["batch.tokens"] <= RUN_TOKENS else "pool",
        "batch.micro_tokens": 32_768 if run.machine.is_gpu else 2048,
    }
    if run.task == "language":
        # Smoothing would blunt the probabilities that the model is there to give.
        return chosen | {"loss.label_smoothing": 0.0, "validation.metric": "loss"}
    return chosen | {
        # Priming has been measured only for these.
        "prime": not run.initial and settings["optimizer.name"] == "muon" and settings["model.norm"] == "pre",
        # A model that must guess ahead from the start is slow to learn to use its source.
        "streaming.warmup_share": 0.5 if settings["streaming.enabled"] and not run.initial else 0.0,
        "search.max_length_ratio": round(max(2.0, run.data.length_ratio), 1),
        "validation.metric": "chrf",
        "validation.tuning_tokens": _tuning_tokens(run, trained),
    }


def _tuning_tokens(run: _Run, trained: float) -> int:
    """A few percent of the run's work. With no budget there is no hurry, and a small corpus needs it most."""
    if any(f"search.{key}" in run.given for key in TUNED_KEYS):
        return 0
    has_budget = any(key.startswith("budget.") for key in run.given)
    return int(np.clip(round(trained / 600), 0 if has_budget else 5000, 60_000))


def _for_speech(run: _Run, trained: float, steps: float) -> Settings:
    data, on_gpu = run.data, run.machine.is_gpu
    had_window = isinstance(run.initial, SpeechConfig) and run.initial.features.fill_window
    of_translator: Settings = {"validation.metric": "chrf", "search.ctc_weight": 0.0, "search.beam": 5}
    return {
        # On a CPU a worker would only take a core from the model.
        "data.workers": min(32, run.machine.spare_cores) if on_gpu else 0,
        # Silence can be nine tenths of the work, but a model needs some updates to do without it.
        "features.fill_window": had_window and (on_gpu or steps < 100),
        "augment.time_masks": max(2, round(data.median_seconds / 1.5)),
        # Masks slow a new model down, and guard against nothing until it has seen its data a few times.
        "augment.warmup_steps": 0 if run.initial else round(8 * data.seconds / run.settings["batch.seconds"]),
        # A pretrained model has heard long recordings already.
        "augment.concatenation": 0.0 if run.pretrained else 0.4,
        # Augmentation does part of dropout's work.
        "model.dropout": round(min(0.1, _dropout(run, trained / data.seconds, 25 * data.seconds) / 2), 2),
        "loss.prior_steps": 0 if run.initial else round(min(100, steps / 4)),
        "model.cross_positions": True,
        # A CPU is no quicker on more at once, and would need far more memory.
        "batch.micro_seconds": 600 if on_gpu else 40 if run.pretrained else 80,
        "batch.sort": "buckets",
        "validation.metric": "wer" if data.has_spaces else "cer",
        # A stream searches one utterance at a time, while its listener waits.
        "search.beam": 4 if run.settings["streaming.enabled"] else 10,
        "search.ctc_weight": _FALLBACKS["search.ctc_weight"] if run.settings["model.decoder_layers"] else 1.0,
        "search.max_length_ratio": 1.0,
        "search.lm_weight": 0.15,
    } | (of_translator if data.translated else {})


def default_lr(settings: Lookup, pretrained: Pretrained | None) -> float:
    """A peak learning rate that is safe and close to the best for this optimiser and width."""
    dim, muon = settings["model.dim"], settings["optimizer.name"] == "muon"
    if pretrained:
        # At one rate, Muon moves each weight less than Adam does, the more so the wider the matrix.
        return float(f"{pretrained.rate * (dim**0.5 / 5 if muon else 1):.2g}")
    narrowness = 128 / max(dim, 128)
    lr = (
        0.012 * narrowness**0.5
        if muon
        else (0.004 if settings["model.norm"] == "pre" else 0.0015) * narrowness
    )
    return float(f"{lr / 4 if settings['init'] else lr:.2g}")


def _usual_epochs(run: _Run, amount: float) -> int:
    if run.is_speech:
        return int(np.clip(round(100 * (_HOUR / amount) ** 0.15), 30, 150))
    return int(np.clip(round(12 * (5e5 / amount) ** 0.35), 8, 100))


def _batch_size(run: _Run, trained: float) -> int:
    if run.is_speech:
        return int(np.clip(round(math.sqrt(trained) / 14), 20, 2000))
    return int(np.clip(64 * round(math.sqrt(trained) / 64), 256, 32_768))


def _dropout(run: _Run, epochs: float, tokens: float) -> float:
    """None for data seen once; more with each doubling of the epochs, if the model could memorise it."""
    capacity = float(np.clip(sum(_parameters(run, run.settings)) / tokens, 0.25, 8)) ** 0.25
    return round(float(np.clip(0.03 * math.log2(max(1.0, epochs)) * capacity, 0.0, 0.3)), 2)


def _rough_tokens(run: _Run) -> tuple[float, float]:
    """Before there is a tokenizer: the target tokens in the corpus, and those that the budget covers."""
    tokens = run.data.characters / _BYTES_A_TOKEN
    smallest = PRESETS[run.task]["tiny"].settings | {"budget.epochs": _usual_epochs(run, tokens)}
    return tokens, _trained(run, run.supposing(smallest), tokens, vocabulary=8000)


def _trained(run: _Run, settings: Lookup, amount: float, vocabulary: int) -> float:
    """The target tokens, or the seconds of speech, that the whole budget covers."""
    if minutes := settings["budget.minutes"]:
        return minutes * 60 * _speed(run, settings, vocabulary)
    if steps := settings["budget.steps"]:
        # The default batch grows with the square root of the total, and so in step with the steps.
        batch = max(20, steps / 200) if run.is_speech else max(1024, _batch_size(run, steps**2))
        return steps * min(amount, run.given.get(run.batch_key) or batch)
    return settings["budget.epochs"] * amount


def _speed(run: _Run, settings: Lookup, vocabulary: int) -> float:
    """How many tokens, or seconds of speech, are trained on in a second."""
    (encoder, decoder), dim = _parameters(run, settings), settings["model.dim"]
    if not run.is_speech:
        return run.machine.flops / (6 * (encoder + decoder + vocabulary * dim))
    first, second = settings["model.front_channels"]
    has_ctc = not isinstance(run.initial, SpeechConfig) or run.initial.has_ctc
    front_end = subsampled(settings["features.mels"]) * second * (9 * first + dim)
    subsampling = (
        run.initial.subsampling if isinstance(run.initial, SpeechConfig) and has_ctc else SUBSAMPLING
    )
    for_frames = (encoder + front_end + has_ctc * vocabulary * dim) / (subsampling * run.data.frame_seconds)
    for_tokens = (decoder + vocabulary * dim) * (run.data.tokens / run.data.seconds)
    # The small operations around the matrix products take most of a step's time.
    return 0.35 * run.machine.flops / (6 * (for_frames + for_tokens))


def _parameters(run: _Run, settings: Lookup) -> tuple[int, int]:
    """The weights in the matrices of the encoder's layers, and of the decoder's."""
    square, feed_forward = settings["model.dim"] ** 2, 2 * settings["model.dim"] * settings["model.ffn_dim"]
    if run.task == "language":
        return 0, settings["model.decoder_layers"] * (4 * square + feed_forward)
    is_conformer = run.is_speech and not isinstance(run.initial, Wav2Vec2Config)
    layer = 7 * square + 2 * feed_forward if is_conformer else 4 * square + feed_forward
    return settings["model.encoder_layers"] * layer, settings["model.decoder_layers"] * (
        8 * square + feed_forward
    )
