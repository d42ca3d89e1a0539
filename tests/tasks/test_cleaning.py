import csv
import json
import random
from collections import Counter

import pytest
from helpers import write_pairs

from dragoman.corpora.text.pairs import ParallelText


def sides(folder, pairs, suffixes=("en", "de")):
    files = [folder / f"train.{suffix}" for suffix in suffixes]
    for file, lines in zip(files, zip(*pairs, strict=True), strict=True):
        file.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return ["--source", files[0], "--target", files[1]]


def rows(file):
    with file.open(encoding="utf-8", newline="") as text:
        return list(csv.reader(text, delimiter="\t"))[1:]


def read_back(file):
    text = ParallelText(pairs=[str(file)])
    return [pair[:2] for pair in text], text.source_lang, text.target_lang


@pytest.fixture(scope="module")
def noisy(toy):
    """Each pair with its fault, if any."""
    draw, mixed = random.Random(0), []
    for index, (source, target) in enumerate(toy[:800]):
        foreign = " ".join("".join(draw.choices("aeioukpqxyz", k=5)) for _ in source.split())
        faults = [
            ("misaligned", source, toy[1000 + index][1]),
            ("swapped", target, source),
            ("wrong-language", *draw.choice([(source, foreign), (foreign, target)])),
            ("untranslated", source, source.upper()),
        ]
        mixed.append(faults[index % 25] if index % 25 < 4 else ("", source, target))
    return mixed


@pytest.mark.parametrize("with_model", [False, True])
def test_each_kind_is_found_and_the_rest_is_kept(cli, tmp_path, noisy, request, with_model):
    data = sides(tmp_path, [pair for _, *pair in noisy])
    model = ["--model", request.getfixturevalue("trained").path] if with_model else []
    found = json.loads(cli("check", *data, *model, "--out", tmp_path / "out", "--json").out)
    rejected = {int(place.rpartition(":")[2]) - 1: row for place, *row in rows(tmp_path / "out/rejected.tsv")}
    assert all(row[1:] == list(noisy[index][1:]) for index, row in rejected.items())
    outcomes = Counter((noisy[index][0], reason) for index, (reason, *_) in rejected.items())
    for kind in ("misaligned", "swapped", "wrong-language", "untranslated"):
        assert outcomes[kind, kind] >= 29, outcomes
    assert sum(not noisy[index][0] for index in rejected) <= 6
    kept = [tuple(pair) for index, (_, *pair) in enumerate(noisy) if index not in rejected]
    assert read_back(tmp_path / "out/kept.tsv") == (kept, "en", "de")
    assert (found["kept"], found["rejected"]) == (len(kept), len(rejected))
    assert found["reasons"] == Counter(reason for reason, *_ in rejected.values())


def test_a_clean_corpus_is_kept_and_a_shifted_one_is_doubted(cli, tmp_path, toy):
    found = json.loads(cli("check", *sides(tmp_path, toy[:400]), "--json").out)
    assert found["kept"] >= 398 and not found["notes"]
    shifted = [(toy[index][0], toy[index + 1][1]) for index in range(400)]
    assert "match no better than at random" in cli("check", *sides(tmp_path, shifted)).out


def test_kept_text_reads_back_exactly_and_is_no_formula(cli, tmp_path, toy):
    awkward = [
        '"Hi," she said.',
        '"Quoted"',
        '"',
        "a\ttab",
        'a\t"b"',
        "a\r=1",
        "=1+1",
        "-5",
        "+ x",
        "@me",
        "'a",
    ]
    for number, texts in enumerate([awkward, *([text] for text in awkward[3:6])]):
        pairs = [*((text, f"{text} da") for text in texts), *toy[:5]]
        data = sides(tmp_path, [*pairs, ("=2+2", ""), ("Source", "Target")], ("es", "tar"))
        done = cli("check", *data, "--out", (out := tmp_path / str(number)))
        assert "too few pairs" in done.out
        assert read_back(out / "kept.tsv") == (pairs, "es", "tar")
        assert [[cell.strip() for cell in row] for row in rows(out / "kept.tsv")] == list(map(list, pairs))
        assert [row[1] for row in rows(out / "rejected.tsv")] == ["empty source or target", "header or total"]
        cells = [cell for file in out.iterdir() for row in rows(file) for cell in row]
        assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)


@pytest.mark.parametrize(
    "pairs", [[(str(n), f"{n}.") for n in range(80)], [("Go.", f"{n}") for n in range(80)]]
)
def test_text_with_nothing_to_count_is_kept(cli, tmp_path, pairs):
    assert json.loads(cli("check", *sides(tmp_path, pairs), "--json").out)["kept"] == 80


def test_copies_within_one_language_are_kept(cli, tmp_path, toy):
    data = sides(tmp_path, [(source, source) for source, _ in toy[:100]], ("a", "b"))
    assert json.loads(cli("check", *data, "--json").out)["reasons"] == {"untranslated": 100}
    same = ["--source-lang", "en", "--target-lang", "en"]
    assert json.loads(cli("check", *data, *same, "--json").out)["kept"] == 100


def test_nothing_is_overwritten_or_left_by_a_refusal(cli, tmp_path, toy, trained):
    kept = write_pairs(tmp_path / "kept.tsv", toy[:20])
    before = kept.read_bytes()
    other = sides(tmp_path, toy[:20], ("es", "fr"))
    for arguments, message in [
        (["--pairs", kept, "--out", tmp_path], "is one of the inputs"),
        ([*other, "--out", kept], "cannot be made a folder"),
        ([*other, "--out", tmp_path, "--model", trained.path], "cannot be es"),
        (["--text", other[1], "--out", tmp_path], "for pairs of sentences"),
    ]:
        done = cli("check", *arguments)
        assert done.status == 2 and message in done.err
    assert kept.read_bytes() == before and not (tmp_path / "rejected.tsv").exists()


def test_each_direction_is_judged_and_written_apart(cli, tmp_path, toy):
    parts = {
        ("en", "de"): toy[:400],
        ("de", "en"): [pair[::-1] for pair in toy[400:500]],
        ("en", "shp"): [(source, target[::-1]) for source, target in toy[500:600]],
    }
    data = []
    for languages, pairs in parts.items():
        (folder := tmp_path / "-".join(languages)).mkdir()
        data += sides(folder, [*pairs, pairs[0][::-1]], languages)
    found = json.loads(cli("check", *data, "--out", tmp_path / "out", "--json").out)
    assert found["reasons"]["swapped"] == 3 and found["kept"] >= 595
    assert "--both-directions" in found["notes"][-1]
    assert "en to de, en to shp" in cli("check", "--pairs", tmp_path / "out/kept.en-*.tsv").out
    for languages, pairs in parts.items():
        kept, *named = read_back(tmp_path / "out" / "kept.{}-{}.tsv".format(*languages))
        assert tuple(named) == languages and set(kept) <= set(pairs)
