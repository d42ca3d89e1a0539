import io
import json
import re
from pathlib import Path

import pytest
from helpers import SMALL_RUN, as_flags, write_pairs

import dragoman
from dragoman.batches.store import TokenStore
from dragoman.cli.demo import run_demo


def write_sides(folder, pairs, stem="train"):
    for suffix, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
        (folder / f"{stem}.{suffix}").write_text("\n".join(lines) + "\n", "utf-8")
    return ["--source", folder / f"{stem}.en", "--target", folder / f"{stem}.de"]


def test_unequal_files_are_refused_before_training(cli, tmp_path, toy):
    data = write_sides(tmp_path, toy[:2000])
    data[3].write_text("\n".join(target for _, target in toy[:1999]))
    done = cli("train", *data, "--out", tmp_path / "run")
    assert done.status == 2
    assert f"{data[1]} has 2000 and {data[3]} has 1999" in done.err
    assert not (tmp_path / "run/checkpoints").exists()


def dev_sides(folder, pairs, stem="dev"):
    _, source, _, target = write_sides(folder, pairs, stem)
    return ["--dev-source", source, "--dev-target", target]


def test_development_sides_are_scored_as_the_same_pairs_in_one_file_are(cli, tmp_path, toy):
    data, dev = write_sides(tmp_path, toy[:50]), toy[60:66]
    sides = [*dev_sides(tmp_path, dev[:2], "one"), *dev_sides(tmp_path, dev[2:], "other")]
    done = cli("train", *data, *sides, "--out", tmp_path / "sides", "--steps", 2, *as_flags(SMALL_RUN))
    assert done.status == 0 and "50 training pairs" in done.err and "held out" not in done.err
    options = {"source": data[1], "target": data[3], "steps": 2, "settings": SMALL_RUN}
    paired = dragoman.train(
        dev_pairs=write_pairs(tmp_path / "dev.tsv", dev), out=tmp_path / "pairs", **options
    )
    # The run has finished, so this only reads it, once it has found the same development data.
    apart = dragoman.train(dev_source=sides[1::4], dev_target=sides[3::4], out=tmp_path / "sides", **options)
    assert apart.dev == paired.dev
    samples = json.loads((apart.path / "samples.json").read_text("utf-8"))["samples"]
    assert samples and {(each["input"], each["reference"]) for each in samples} <= set(dev)
    assert re.search(r"Development: +6 pairs", cli("check", *data, *sides).out)


def test_unequal_or_lone_development_sides_are_refused_before_training(cli, tmp_path, toy):
    command = ["train", *write_sides(tmp_path, toy[:50]), "--out", tmp_path / "run", "--steps", 1]
    dev = dev_sides(tmp_path, toy[60:66])
    for lone in (dev[:2], dev[2:]):
        done = cli(*command, *lone)
        assert done.status == 2 and "source" in done.err and "target" in done.err
    dev[3].write_text("\n".join(target for _, target in toy[60:65]), "utf-8")
    done = cli(*command, *dev)
    assert done.status == 2 and f"{dev[1]} has 6 and {dev[3]} has 5" in done.err
    assert not (tmp_path / "run/checkpoints").exists()


def test_20_lines_train_with_no_settings(cli, tmp_path, toy):
    done = cli("train", *write_sides(tmp_path, toy[:20]), "--out", tmp_path / "run", "--steps", 3)
    assert done.status == 0
    assert "18 training pairs (en to de) and 2 held out" in done.err
    assert "tiny preset" in done.err
    assert "\x1b" not in done.err + done.out


def test_the_vocabulary_shrinks_to_fit(train, tmp_path, toy):
    run = train(settings={"tokenizer.size": 8000}, pairs=write_pairs(tmp_path / "few.tsv", toy[:20]), steps=1)
    assert dragoman.load(run)._model.tokenizers.target.size < 1500


def test_dropped_pairs_are_counted_and_the_rest_stay_aligned(cli, tmp_path, toy):
    pairs = [toy[0], ("", "leer"), ("blank", " "), ("word " * 5000, "Wort"), *toy[1:50]]
    dev = write_pairs(tmp_path / "dev.tsv", [*toy[3:6], *toy[60:65]])
    data = [*write_sides(tmp_path, pairs), "--dev-pairs", dev]
    trained = cli("train", *data, "--out", tmp_path / "run", "--steps", 1, *as_flags(SMALL_RUN))
    checked = cli("check", *data)
    for done, text in ((trained, trained.err), (checked, checked.out)):
        assert done.status == 0
        assert f"Dropped 2 examples: empty source or target\n  {data[1]}:2  " in text
        assert f"\n  {Path(data[3]).name}:3  " in text
        assert f"Dropped 1 example: longer than 256 tokens (data.max_length)\n  {data[1]}:4  " in text
        assert "Found 3 doubtful examples, still used: a development pair that is also in" in text
    assert "Training:     50 pairs" in checked.out
    store, tokenizer = (
        TokenStore(tmp_path / "run/token-store"),
        dragoman.load(tmp_path / "run")._model.tokenizers.target,
    )
    assert [
        tuple(tokenizer.decode(side.tolist()) for side in store.pair(index)) for index in range(50)
    ] == toy[:50]
    assert store.place(1) == f"{data[1]}:5"


def test_held_out_pairs_and_their_copies_are_not_trained_on(train, tmp_path, toy):
    run = train(pairs=write_pairs(tmp_path / "twice.tsv", toy[:50] * 2), steps=1)
    store = TokenStore(run.path / "token-store")
    distinct = {tuple(store.pair(index)[0]) for index in range(len(store))}
    assert len(store) == 2 * len(distinct) < 100


def test_check_names_suspicious_pairs(cli, tmp_path, toy):
    odd = [
        ("Same.", "Same."),
        ("Hi.", "Ein sehr langer Satz " * 8),
        ("Big.", "GrÃ¶ÃŸe"),
        ("Bell\x07.", "Glocke."),
        toy[0],
    ]
    data = [
        *write_sides(tmp_path, [*toy[:40], *odd]),
        "--dev-pairs",
        write_pairs(tmp_path / "dev.tsv", toy[50:55]),
    ]
    listed = cli("check", *data).out
    for line, words in enumerate(
        ["copy of the source", "far longer", "garbled", "control character", "repeat"], 41
    ):
        shown = re.escape(repr(odd[line - 41][0])[1:-1][:20])
        assert re.search(rf"doubtful.*{words}.*\n  .*train.en:{line}  .{shown}", listed), words


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([("a", "b")] * 5, "too few"),
        ([("a " * 300 + str(number), "b") for number in range(5)], "every training example is longer"),
    ],
)
def test_a_corpus_with_nothing_to_train_on_is_refused(train, tmp_path, pairs, message):
    with pytest.raises(dragoman.InputError, match=message):
        train(pairs=write_pairs(tmp_path / "bad.tsv", pairs))


def test_bpe_split_text_with_a_vocabulary_for_each_side(train, cli, tmp_path):
    pairs = [(f"room@@ s {number} .", f"Zim@@ mer {number} .") for number in range(10)] * 5
    (tmp_path / "vocab.en").write_text("\n".join(["<s>", "<e>", "<unk>", "room@@", "s", ".", *"0123456789"]))
    (tmp_path / "vocab.de").write_text(
        "\n".join(["<s>", "<e>", "<unk>", ".", "mer", "Zim@@", "x", *"0123456789"])
    )
    settings = {"tokenizer.from": tmp_path / "vocab.en", "tokenizer.target_from": tmp_path / "vocab.de"}
    data = write_pairs(tmp_path / "split.tsv", pairs)
    run = train(settings=settings | {"model.dropout": 0}, pairs=data, dev_pairs=data, steps=150)
    assert cli("translate", run.path, stdin="room@@ s 7 .").out == "Zimmer 7 .\n"
    assert "BLEU 100.00" in cli("evaluate", run.path, "--pairs", data, "--bleu-tokenizer", "char").out


def test_a_recipe_naming_moses_and_bpe_codes_takes_and_gives_raw_text(tmp_path):
    learn_bpe, apply_bpe = (pytest.importorskip(f"subword_nmt.{name}") for name in ("learn_bpe", "apply_bpe"))
    pairs = [
        (f"the dog &apos;s room , number {number} .", f"das Hundezimmer , Nummer {number} .")
        for number in range(10)
    ] * 3
    with (tmp_path / "codes").open("w") as codes:
        learn_bpe.learn_bpe(io.StringIO("\n".join(" ".join(pair) for pair in pairs)), codes, 12)
    with (tmp_path / "codes").open() as codes:
        split = apply_bpe.BPE(codes).process_line
    data = write_pairs(tmp_path / "train.tsv", [(split(source), split(target)) for source, target in pairs])
    (tmp_path / "truecase").write_text("the (9/10) The (1)\n")
    recipe = tmp_path / "raw.yaml"
    recipe.write_text("tokenizer:\n  bpe_codes: codes\n  moses: true\n  truecase_model: truecase\n")
    settings = SMALL_RUN | {"model.dropout": 0, "validation.every_steps": 100, "checkpoint.every_steps": 100}
    run = dragoman.train(
        recipe, pairs=data, dev_pairs=data, out=tmp_path / "run", steps=250, settings=settings
    )
    (tmp_path / "codes").unlink()
    assert dragoman.load(run).translate("The dog's room, number 4.")[0].text == "Das Hundezimmer, Nummer 4."


@pytest.mark.parametrize("scheme", ["learned", "tupe"])
def test_a_position_table_bounds_lengths_without_failing(train, scheme):
    model = dragoman.load(train(settings={"model.positions": scheme, "model.max_positions": 40}, steps=1))
    assert model.translate("unheard " * 100, max_length=500)[0].text


@pytest.mark.parametrize("name", ["wmt-base", "wmt-big", "multi30k", "multi30k-bpe"])
def test_bundled_recipes_train(name, tmp_path, pairs_file):
    assert dragoman.train(name, pairs=pairs_file, out=tmp_path, steps=2, settings=SMALL_RUN).step == 2


def test_the_demo_says_it_is_a_toy_and_translates(tmp_path, capsys):
    run_demo(tmp_path, steps=3)
    out = capsys.readouterr().out
    assert "This corpus is a toy" in out
    assert "of 200 held-out sentences" in out
