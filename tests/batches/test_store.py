import json

import pytest
from helpers import assert_same_run

from dragoman.batches.store import Block, Example, TokenStore

FILES = ["tokens.bin", "index.bin", "store.json"]


def write_store(folder, vocabulary=300):
    examples = [Example([1, vocabulary - 1], [3], "a.tsv", 2), Example([4], [5, 6, 7], "b.tsv", 90)]
    TokenStore.write(folder, "key", [Block.of([each], vocabulary) for each in examples], vocabulary)
    return [list(each[:2]) for each in examples]


@pytest.mark.parametrize("vocabulary", [300, 70_000])
def test_the_store_returns_what_went_in(tmp_path, vocabulary, caplog):
    pairs = write_store(tmp_path, vocabulary)
    store = TokenStore.reopen(tmp_path, "key")
    assert [[side.tolist() for side in store.pair(index)] for index in (0, 1)] == pairs
    assert store.place(1) == "b.tsv:90"
    assert TokenStore.reopen(tmp_path, "another key") is None
    assert not caplog.messages


@pytest.mark.parametrize("name", FILES)
def test_any_changed_byte_and_any_cut_is_noticed(tmp_path, name):
    write_store(tmp_path)
    whole = (tmp_path / name).read_bytes().rstrip(b"\n")
    for index, byte in enumerate(whole):
        for damaged in (whole[:index], whole[:index] + bytes([byte ^ 1]) + whole[index + 1 :]):
            (tmp_path / name).write_bytes(damaged)
            assert TokenStore.reopen(tmp_path, "key") is None
    (tmp_path / name).unlink()
    assert TokenStore.reopen(tmp_path, "key") is None


@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_run_builds_a_damaged_store_again(train, tmp_path, interrupt_at, caplog, has_checksums):
    unbroken = train("unbroken", steps=6)
    interrupt_at(3)
    with pytest.raises(KeyboardInterrupt):
        train(steps=6)
    folder = tmp_path / "run/token-store"
    whole = [(folder / name).read_bytes() for name in FILES]
    (folder / "tokens.bin").write_bytes(bytes(len(whole[0])))
    if not has_checksums:
        description = json.loads(whole[2])
        del description["checksums"]
        (folder / "store.json").write_text(json.dumps(description))
    assert_same_run(train(steps=6), unbroken)
    assert [(folder / name).read_bytes() for name in FILES] == whole
    assert ("the token store is damaged" in caplog.text) == has_checksums
