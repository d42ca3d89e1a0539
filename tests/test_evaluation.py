import json
import random
import subprocess
import sys

import pytest
import sacrebleu
from helpers import write_pairs

import dragoman


def written(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return str(path)


@pytest.fixture
def files(tmp_path, toy):
    """A source, its references, and two systems that each drop some words."""
    sources, references = zip(*toy[:60], strict=True)
    draw = random.Random(0).random
    systems = [
        [" ".join(word for word in line.split() if draw() > share) for line in references]
        for share in (0.2, 0.17)
    ]
    texts = {"test.en": sources, "test.de": references, "a.de": systems[0], "b.de": systems[1]}
    return [written(tmp_path / name, lines) for name, lines in texts.items()]


def test_scores_and_p_values_are_those_of_the_sacrebleu_command(files, cli):
    source, references, *systems = files
    command = [sys.executable, "-m", "sacrebleu", references, "-i", *systems, "--paired-bs", "-f", "text"]
    command += ["-m", "bleu", "chrf", "--chrf-word-order", "2", "--width", "4"]
    theirs = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    first, second = dragoman.evaluate(hypotheses=systems, references=references, source=source)
    for name in ("bleu", "chrf++"):
        assert f" {first[name]:.4f} (" in theirs and f" {second[name]:.4f} (" in theirs
        assert f"(p = {second['p_values'][name]:.4f})" in theirs
    assert "p_value" not in first and 0.002 < second["p_value"] == second["p_values"]["bleu"] < 1
    assert "nw:0" in first["signatures"]["chrf"] and "nw:2" in first["signatures"]["chrf++"]
    table = cli("evaluate", "--references", references, *(f"--hypotheses={each}" for each in systems)).out
    assert f"{second['bleu']:.2f} (p={second['p_value']:.3f})" in table and "Signature of chrF++: " in table


def test_error_rates_are_tested_too_and_a_system_does_not_differ_from_itself(files, tmp_path):
    _, references, system, _ = files
    rows = dragoman.evaluate(hypotheses=[system, system, references], references=references, metric="wer")
    assert [row["p_values"] for row in rows[1:]] == [{"wer": 1}, {"wer": 1 / 1001}]


def test_blank_lines_at_the_end_do_not_upset_the_pairing(tmp_path, caplog):
    references = written(tmp_path / "ref", ["a b c d", ""])
    systems = [written(tmp_path / "one", ["a b c d"]), written(tmp_path / "two", ["a b c d", ""])]
    assert dragoman.evaluate(hypotheses=systems, references=references, source=systems[0])[1]["p_value"] == 1
    assert "The p-values mean little" in caplog.text


def test_the_copied_source_and_the_length_ratio(files, toy, trained, tmp_path):
    source, references, system, _ = files
    sources, targets = zip(*toy[:60], strict=True)
    copied = sacrebleu.corpus_chrf(sources, [targets]).score
    table = write_pairs(tmp_path / "test.tsv", toy[:60])
    in_table = {"source": table, "references": table, "column": ["source=en", "text=de"]}
    for given in ({"source": source, "references": references}, in_table):
        scores = dragoman.evaluate(hypotheses=system, **given)
        assert scores["copy_chrf"] == copied
    outputs = (tmp_path / "a.de").read_text("utf-8").splitlines()
    assert scores["length_ratio"] == sacrebleu.corpus_bleu(outputs, [targets]).ratio < 0.9
    assert dragoman.evaluate(trained, pairs=table, beam=1)["copy_chrf"] == copied
    with pytest.raises(dragoman.InputError, match=r"short\.en has 59 lines, but"):
        dragoman.evaluate(
            hypotheses=system, references=references, source=written(tmp_path / "short.en", sources[1:])
        )


def test_each_occurrence_of_a_term_needs_a_translation_of_its_own(tmp_path, cli):
    terms = written(tmp_path / "terms.tsv", ["dog\tHund", "red dog\troter Hund", "Acme"])
    source = written(tmp_path / "test.en", ["A dog and a red dog.", "Acme has dogs.", "A dog.", "No term."])
    output = written(tmp_path / "out.de", ["Ein roter Hund.", "Acme hat Hunde.", "Ein Köter.", "Hund"])
    command = ["evaluate", "--hypotheses", output, "--references", output, "--glossary", terms]
    assert "Term accuracy 60.00%" in cli(*command, "--source", source).out
    assert "needs the --source" in cli(*command).err
    assert "is one of the inputs" in cli(*command, "--source", source, "--errors", source).err
    done = cli(*command[:-1], written(tmp_path / "other.txt", ["zebra"]), "--source", source, "--json")
    assert "term_accuracy" not in json.loads(done.out) and "No term of the glossary" in done.err


def test_a_model_is_scored_on_the_glossary_that_it_was_given(trained, toy, tmp_path):
    pairs, word = toy[2000:2020], toy[2000][0].split()[1]
    glossary = {word: "Zebra"}
    outputs = dragoman.load(trained).translate([source for source, _ in pairs], glossary=glossary)
    scores = dragoman.evaluate(trained, pairs=write_pairs(tmp_path / "test.tsv", pairs), glossary=glossary)
    apart = dragoman.evaluate(
        hypotheses=written(tmp_path / "out", [each.text for each in outputs]),
        references=written(tmp_path / "ref", [target for _, target in pairs]),
        source=written(tmp_path / "src", [source for source, _ in pairs]),
        glossary=glossary,
    )
    assert scores == apart and scores["term_accuracy"] > 0


def test_a_table_with_a_translation_is_not_scored_against_its_source(tmp_path, toy, caplog):
    rows = (f"u{number:03}\t{source}\t{target}" for number, (source, target) in enumerate(toy[:20]))
    table = written(tmp_path / "test.tsv", ["id\ttext\ttranslation", *rows])
    files = {
        "hypotheses": written(tmp_path / "out.txt", [target for _, target in toy[:20]]),
        "references": table,
    }
    scores = dragoman.evaluate(**files, source=table)
    assert scores["chrf"] == 100 > 2 * scores["copy_chrf"] and "--column" not in caplog.text
    dragoman.evaluate(**files)
    assert "give --column text=translation" in caplog.text


@pytest.mark.parametrize("flags", [["--hypotheses", "--references"], ["--references", "--hypotheses"]])
def test_either_file_may_be_piped(cli, tmp_path, flags):
    done = cli(
        "evaluate", flags[0], "-", flags[1], written(tmp_path / "a", ["a b c"]), "--json", stdin="a b c\n"
    )
    assert json.loads(done.out)["wer"] == 0
