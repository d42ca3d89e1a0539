import re

import dragoman
from dragoman.inference.backend import model_of
from dragoman.tasks.copying import Copying
from dragoman.text.marks import STAND_INS

STAND_IN = f"[{STAND_INS}]"


def test_some_pairs_get_the_same_stand_ins_on_both_sides_and_an_update_can_be_replayed(train, monkeypatch):
    seen, augment = [], Copying.__call__

    def recorded(copying, position, example, pair):
        seen.append((pair, augment(copying, position, example, pair)))
        assert list(map(list, seen[-1][1])) == list(map(list, augment(copying, position, example, pair)))
        return seen[-1][1]

    monkeypatch.setattr(Copying, "__call__", recorded)
    decode = model_of(dragoman.load(train(steps=40))).tokenizers.source.decode
    changed = [list(map(decode, after)) for before, after in seen if after is not before]
    assert 0.05 < len(changed) / len(seen) < 0.25
    for source, target in changed:
        assert sorted(re.findall(STAND_IN, source)) == sorted(re.findall(STAND_IN, target))
    assert sum(bool(re.search(STAND_IN, source)) for source, _ in changed) > len(changed) / 2


def test_without_protection_nothing_is_reserved_or_stored(train):
    run = train(settings={"search.protect": False}, steps=1)
    tokenizers = model_of(dragoman.load(run)).tokenizers
    assert (tokenizers.stand_in_ids, tokenizers.lexicon) == ([], None)
