"""Draws up a model's shortlist, from the counts that prime it."""

from collections.abc import Sequence

import numpy as np

from dragoman.batches.store import Example
from dragoman.folder.model import TranslationModel
from dragoman.folder.shortlist import Ids, Shortlist
from dragoman.tasks.priming import Counts

_TRANSLATIONS = 16  # for each source token
_LEAST_COUNT = 0.05
_COVERAGE = 0.985  # of the development references' tokens
# A few tokens with no miss among them prove nothing (the rule of three).
_UNSEEN_MISSES = 3
_FEWEST_COMMON, _GROWTH = 256, 1.25


def shortlist(model: TranslationModel, counts: Counts, dev: Sequence[Example]) -> Shortlist:
    """The common tokens grow until the lists are good enough. Poor counts then cost speed, not quality."""
    target = model.tokenizers.target
    frequency = np.bincount(np.concatenate(counts.sample[1]), minlength=target.size).astype(float)
    frequency[[token for _, token in model.tokenizers.stand_in_ids]] = np.inf
    others = np.setdiff1d(np.arange(target.size), [target.eos_id, *model.banned_ids])
    ranked = np.append(target.eos_id, others[np.argsort(-frequency[others], kind="stable")])

    rows, columns, values = counts.translations
    likely = np.flatnonzero(values >= _LEAST_COUNT)
    order = likely[np.lexsort((-values[likely], rows[likely]))]
    rows, columns, size = rows[order], columns[order], _FEWEST_COMMON
    while True:
        is_rarer = np.isin(columns, ranked[size:])
        table = np.full((model.tokenizers.source.size, _TRANSLATIONS), target.eos_id)
        _fill(table, rows[is_rarer], columns[is_rarer])
        found = Shortlist(ranked[:size], table)
        if size >= len(ranked) or _coverage(found, dev) >= _COVERAGE:
            return found
        size = int(size * _GROWTH)


def _fill(table: Ids, rows: Ids, tokens: Ids) -> None:
    """With the first tokens of each row. The rows are in order."""
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    fits = places < table.shape[1]
    table[rows[fits], places[fits]] = tokens[fits]


def _coverage(found: Shortlist, dev: Sequence[Example]) -> float:
    common = set(found.common.tolist())
    missed = sum(
        token not in found.translations[list(each.source)]
        for each in dev
        for token in each.target
        if token not in common
    )
    return 1 - (missed + _UNSEEN_MISSES) / sum(len(each.target) + 1 for each in dev)
