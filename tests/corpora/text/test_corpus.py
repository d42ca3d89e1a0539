import json
from contextlib import closing

import pytest
from helpers import write_pairs

from dragoman.config.schema import DataConfig
from dragoman.corpora.problems import Problems
from dragoman.corpora.text.corpus import Corpus, stamp_of
from dragoman.text.lines import expand


def test_a_glob_never_takes_in_the_files_of_a_run(train, interrupt_at, tmp_path, toy):
    data = tmp_path / "data" / "pairs.jsonl"
    data.parent.mkdir()
    data.write_text("".join(json.dumps({"en": en, "de": de}) + "\n" for en, de in toy[:100]))
    options = {"pairs": str(data.with_name("*.jsonl")), "steps": 6, "settings": {"log.every_steps": 1}}
    interrupt_at(4)
    with pytest.raises(KeyboardInterrupt):
        train("data", **options)
    assert data.with_name("metrics.jsonl").stat().st_size
    assert train("data", **options).step == 6
    for pattern in ("data/*", "**/*"):
        assert expand([str(tmp_path / pattern)], folders=True) == [data]
    assert expand([str(data.with_name("metrics.jsonl"))])


def test_files_named_like_a_runs_are_data_anywhere_else(tmp_path):
    files = [tmp_path / name for name in ("metrics.jsonl", "recipe.yaml")]
    for file in files:
        file.write_text("# Mine\n")
    assert expand([str(tmp_path / "*")]) == files


def test_given_columns_reach_the_files_and_the_stamp(tmp_path, toy):
    pairs = str(write_pairs(tmp_path / "a.tsv", toy[:20]))
    config = DataConfig(pairs=pairs, dev_pairs=pairs, column=["source=de", "target=en"])
    with closing(Corpus(config, 5, None, Problems())) as corpus:
        assert [pair[:2] for pair in corpus.training_pairs()] == [(de, en) for en, de in toy[:20]]
        assert corpus.source_lang == "de"
    assert stamp_of(config, 5) != stamp_of(DataConfig(pairs=pairs, dev_pairs=pairs), 5)
