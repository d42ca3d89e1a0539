"""Tells bad pairs from good ones by what their own corpus shows, so it needs to know no language."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
import regex
from numpy.typing import NDArray
from sacrebleu.metrics import CHRF

from dragoman.tasks.priming import links, translations
from dragoman.text.scripts import has_unspaced_script, word_spans

Texts = Sequence[str]
Stems = Sequence[list[int]]
Floats = NDArray[np.floating]
Translate = Callable[[Texts], Texts]

# Stems and runs of bytes are hashed to so many bits. With the next two, that bounds the memory.
_BITS = 20
_MOST_STEMS, _LINKS = 100, 4_000_000
# Unlike subwords, a word's first letters recur even in a small corpus of long words.
_STEM = regex.compile(r"(\w{1,4}|\S)(?:(?<=\w)\w*)?")
_NOT_LETTERS = regex.compile(r"[^\p{L}\p{M}]+")
_FOLDS, _CALIBRATING_PAIRS = 4, 3000
_FEWEST_PAIRS, _FEWEST_WITH_A_MODEL = 50, 10
# Log-odds that both sides, or that one alone, are in the other's language.
_SWAPPED, _CROSSED = 5, 15
_STRANGE_DEVIATIONS = 3


def letters(text: str) -> str:
    return _NOT_LETTERS.sub(" ", text.casefold()).strip()


class Judge:
    """Learns from a sample in random order, bad pairs and all. No pair is judged by its own counts."""

    def __init__(self, sources: Texts, targets: Texts, translate: Translate | None):
        self._translate, self._spellings = translate, (_Spelling(sources), _Spelling(targets))
        self._lexicons: list[tuple[_Lexicon, _Lexicon]] = []
        self._sides_differ = np.median(self._leans(_Runs(sources), _Runs(targets)).sum(0)) > _SWAPPED
        self.doubts = ["there are too few pairs to judge them by"]
        sound = ~np.logical_or(*self._languages(sources, targets))
        sources, targets = list(compress(sources, sound)), list(compress(targets, sound))
        stems = [
            (_fold(one), _stems(one), _stems(other)) for one, other in zip(sources, targets, strict=True)
        ]
        stems = list(compress(stems, np.cumsum([len(one) * len(other) for _, one, other in stems]) <= _LINKS))
        if len(set(sources)) < (_FEWEST_WITH_A_MODEL if translate else _FEWEST_PAIRS):
            return
        for fold in range(_FOLDS):
            _, one, other = zip(*([each for each in stems if each[0] != fold] or stems), strict=True)
            self._lexicons.append((_Lexicon(one, other), _Lexicon(other, one)))
        sources, targets = sources[:_CALIBRATING_PAIRS], targets[:_CALIBRATING_PAIRS]
        self._ratio = np.median(_length_ratios(sources, targets))
        outputs = translate(sources) if translate else []
        pairings = targets, targets[1:] + targets[:1]
        self._middling_chrf = np.mean([_chrf(outputs, each) for each in pairings]) if outputs else 0.0
        real, decoys = (self._features(sources, each, outputs) for each in pairings)
        self._weights, prior = _calibrated(real, decoys)
        # A pair goes if it is misaligned one time in three.
        self._least_odds = np.log(2) - prior
        self.doubts = []
        if np.mean(decoys @ self._weights < -2) < 0.5:
            self.doubts += ["many pairs match no better than at random, as in a small or misaligned corpus"]
        if not self._sides_differ:
            self.doubts += ["the two sides are spelled alike. If their languages differ, many are swapped"]

    def reasons(self, sources: Texts, targets: Texts) -> list[str]:
        """For each pair, what is wrong with it, or nothing."""
        if not self._lexicons:
            return [""] * len(sources)
        swapped, strange = self._languages(sources, targets)
        outputs = self._translate(sources) if self._translate else []
        odds = self._features(sources, targets, outputs) @ self._weights
        # Rare words look strange too, but then the rest of the pair still matches.
        tests = [swapped, strange & (odds < 0), odds < self._least_odds]
        return list(map(str, np.select(tests, ["swapped", "wrong-language", "misaligned"], "")))

    def _languages(self, sources: Texts, targets: Texts) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which pairs are swapped, and which have a side that is spelled like no other."""
        one, other, (first, second) = _Runs(sources), _Runs(targets), self._spellings
        leans = self._leans(one, other) * self._sides_differ
        swapped = (leans.max(0) < 0) & (leans.sum(0) < -_SWAPPED)
        return swapped, first.is_strange(one) | second.is_strange(other) | (leans.min(0) < -_CROSSED)

    def _leans(self, one: _Runs, other: _Runs) -> Floats:
        first, second = self._spellings
        return np.stack([first.lean(one, second, other), second.lean(other, first, one)])

    def _features(self, sources: Texts, targets: Texts, outputs: Texts) -> Floats:
        folds, evidence = np.array(list(map(_fold, sources))), np.zeros(len(sources))
        sides = list(map(_stems, sources)), list(map(_stems, targets))
        for fold in set(folds):
            one, other = (list(compress(side, folds == fold)) for side in sides)
            forward, backward = self._lexicons[fold]
            evidence[folds == fold] = forward.evidence(one, other) + backward.evidence(other, one)
        scale = np.sqrt([len(one) + len(other) for one, other in zip(*sides, strict=True)])
        gaps = abs(_length_ratios(sources, targets) - self._ratio)
        features = [np.ones(len(sources)), evidence / scale, gaps * scale, np.log(scale)]
        if outputs:
            features.append((_chrf(outputs, targets) - self._middling_chrf) / 3)
        return np.stack(features, 1)


def _calibrated(real: Floats, decoys: Floats) -> tuple[Floats, float]:
    """Weights for the log-odds that a pair is a translation, and the log-odds that any one is.

    Logistic regression, which learns by EM how many of the real pairs are no better than decoys.
    """
    features, weights = np.vstack([real, decoys]), np.zeros(real.shape[1])
    expected = np.array([0, 1, -1, 0, 1][: len(weights)])  # where a small corpus says little
    labels = np.repeat([1.0, 0.0], len(real))
    for step in range(100):
        chances = _sigmoid(features @ weights)
        curvature = features.T * (chances * (1 - chances)) @ features + np.eye(len(weights))
        weights += np.linalg.solve(curvature, features.T @ (labels - chances) - weights + expected)
        # Or a stray language, which is neither good nor like a decoy, could make unequal lengths look good.
        weights[2] = min(weights[2], -0.2)
        good = labels[: len(real)].mean()
        # It starts out suspicious, as it would never come to doubt a corpus that it takes to be clean.
        believed = np.clip(good, 0.5, 0.9 if step < 40 else 0.99)
        imbalance, prior = np.log(good / (2 - good)), np.log(believed / (1 - believed))
        if step > 5:
            labels[: len(real)] = _sigmoid(real @ weights - imbalance + prior)
    weights[0] -= imbalance
    return weights, prior


def _sigmoid(odds: Floats) -> Floats:
    return (1 + np.tanh(odds / 2)) / 2


def _chrf(outputs: Texts, targets: Texts) -> Floats:
    return np.array(
        [CHRF().sentence_score(one, [other]).score for one, other in zip(outputs, targets, strict=True)]
    )


def _length_ratios(sources: Texts, targets: Texts) -> Floats:
    return np.log(np.divide(list(map(len, sources)), list(map(len, targets))))


def _fold(source: str) -> int:
    return zlib.crc32(source.encode()) % _FOLDS


def _stems(text: str) -> list[int]:
    if has_unspaced_script(text):
        text = " ".join(text[start:stop] for start, stop in word_spans(text))
    stems = _STEM.findall(text.casefold())[:_MOST_STEMS]
    return [zlib.crc32(stem.encode()) >> 32 - _BITS for stem in stems] or [0]


class _Lexicon:
    """IBM Model 1, in one direction."""

    def __init__(self, sources: Stems, targets: Stems):
        rows, columns, counts = translations(sources, targets)
        kept = counts >= min(0.001, counts.max())
        self._cells, self._counts = (rows << _BITS | columns)[kept], counts[kept]
        self._totals = np.bincount(rows, counts, 2**_BITS).astype(np.float32)
        self._chances = ((np.bincount(columns, counts, 2**_BITS) + 0.5) / counts.sum()).astype(np.float32)

    def evidence(self, sources: Stems, targets: Stems) -> Floats:
        """The log of how much likelier each source makes its target. An unknown stem gives any at chance."""
        source, target, to, nearness = links(sources, targets)
        cells = source << _BITS | target
        places = np.searchsorted(self._cells[:-1], cells)
        counts = self._counts[places] * (self._cells[places] == cells)
        gains = (counts / self._chances[target] + 1) / (self._totals[source] + 1)
        # A tenth of the words translate nothing.
        each = np.log(0.1 + 0.9 * np.bincount(to, gains * nearness) / np.bincount(to, nearness))
        return np.bincount(np.repeat(np.arange(len(targets)), list(map(len, targets))), each).astype(float)


class _Runs:
    """The runs of four bytes in some texts' letters, each with the number of its text."""

    def __init__(self, texts: Texts):
        self.texts = [letters(text[: 10 * _MOST_STEMS]) for text in texts]
        padded = [f" {text} ".encode() for text in self.texts]
        sizes = np.array(list(map(len, padded)))
        owners = np.repeat(np.arange(len(texts)), sizes)
        data = np.frombuffer(b"".join(padded), np.uint8).astype(np.uint32)
        runs, within = (
            data[:-3] << 24 | data[1:-2] << 16 | data[2:-1] << 8 | data[3:],
            owners[:-3] == owners[3:],
        )
        self.ids, self.owners = runs[within] * np.uint32(2654435761) >> 32 - _BITS, owners[3:][within]
        self.sizes = np.maximum(1, sizes - 3)
        self.widths = sizes / np.array([len(text) + 2 for text in self.texts])  # tell scripts apart

    def summed(self, values: Floats) -> Floats:
        return np.bincount(self.owners, values, len(self.texts)).astype(float)


class _Spelling:
    """How one side of a corpus is written."""

    def __init__(self, texts: Texts):
        runs = _Runs([*dict.fromkeys(map(letters, texts))])
        usual = np.ones(len(runs.texts), bool)
        # The least usual tenth is left out, or a stray language would vouch for itself.
        for _ in range(3):
            self._counted = set(compress(runs.texts, usual))
            self._counts = np.bincount(runs.ids[usual[runs.owners]], minlength=2**_BITS)
            rates = self._familiarity(runs)
            usual = rates >= np.quantile(rates, 0.1)
        self._usual, self._width, self._total = (
            np.median(rates),
            np.median(runs.widths),
            self._counts.sum() + 1,
        )
        self._deviation = 1.48 * np.median(abs(self._shortfall(runs)))

    def lean(self, runs: _Runs, other: _Spelling, opposite: _Runs) -> Floats:
        """The log-odds that each text is of this side, not the other. What a pair shares tells nothing."""
        floor = 1 / min(self._total, other._total)
        mine, theirs = (each._elsewhere(runs) / each._total + floor for each in (self, other))
        shared = np.isin(runs.owners << _BITS | runs.ids, opposite.owners << _BITS | opposite.ids)
        return runs.summed(np.log(mine / theirs) * ~shared)

    def is_strange(self, runs: _Runs) -> NDArray[np.bool_]:
        in_other_script = (abs(runs.widths - self._width) > 0.7) & (runs.sizes > 8)
        return in_other_script | (self._shortfall(runs) > _STRANGE_DEVIATIONS * self._deviation)

    def _elsewhere(self, runs: _Runs) -> Floats:
        """How often each run is in the other texts."""
        own = np.array([text in self._counted for text in runs.texts], float)
        return np.maximum(0.0, self._counts[runs.ids] - own[runs.owners])

    def _familiarity(self, runs: _Runs) -> Floats:
        return runs.summed(np.log1p(self._elsewhere(runs))) / runs.sizes

    def _shortfall(self, runs: _Runs) -> Floats:
        # A longer text is surer evidence, until its subject matters more than chance.
        return (self._usual - self._familiarity(runs)) * np.sqrt(np.minimum(runs.sizes, 60))
