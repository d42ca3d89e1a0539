import json
import shutil
import unicodedata

import pytest
import sacrebleu
import torch
from helpers import write_pairs
from stored_outputs import FORMAT_1

import dragoman


@pytest.fixture(scope="module")
def model(trained):
    return dragoman.load(trained)


@pytest.fixture
def sentences(toy):
    return [source for source, _ in toy[2000:2020]]


def texts(translations):
    return [translation.text for translation in translations]


def test_blank_lines_stay_in_place(cli, trained, model, sentences):
    done = cli("translate", trained.path, stdin=f"{sentences[0]}\n\n \t\n{sentences[1]}")
    first, last = texts(model.translate(sentences[:2]))
    assert (done.status, done.out) == (0, f"{first}\n\n\n{last}\n")


def test_only_line_feeds_end_a_line(cli, trained):
    done = cli(
        "translate", trained.path, stdin="He\rbuys\u2028a\u2029car\x85on\x0cSunday.\r\nShe sells a hat.\r\n"
    )
    assert done.out.count("\n") == 2


def test_a_newline_byte_from_the_model_stays_on_its_line(trained):
    model = dragoman.load(trained)
    tokenizer, network = model._model.tokenizers.target, model._model.network
    script = tokenizer.encode(["ja\nnein\rso"])[0] + [tokenizer.eos_id]

    def advance(tokens, state):
        state.length += 1
        return (
            torch.nn.functional.one_hot(torch.full_like(tokens, script[state.length - 1]), tokenizer.size)
            * 30.0
        )

    network.advance = advance
    assert texts(model.translate(["He buys a car."], beam=1)) == ["ja nein so"]


def test_a_5000_word_line_is_translated_sentence_by_sentence(model, toy):
    sentences = [source for source, _ in toy[:520]]
    assert len(" ".join(sentences).split()) > 5000
    before, long, after = model.translate([sentences[0], " ".join(sentences), sentences[1]], beam=1)
    alone = texts(model.translate(sentences, beam=1))
    assert [before.text, long.text, after.text] == [alone[0], " ".join(alone), alone[1]]


def test_two_short_sentences_are_split_unless_training_had_such_lines(model, train, tmp_path, toy, sentences):
    assert model.translate(" ".join(sentences[:2]))[0].text == " ".join(texts(model.translate(sentences[:2])))
    doubled = [(f"{source} {source}", f"{target} {target}") for source, target in toy[:50]]
    other = dragoman.load(train(pairs=write_pairs(tmp_path / "doubled.tsv", doubled), steps=1))
    assert len(other._backend._line("He buys a car. She sells a hat.", in_passages=True).pieces) == 1


@pytest.mark.parametrize(
    "options", [{"n_best": 2.5}, {"ensemble": ["path"]}, {"beam": "wide"}, {"batch_size": 0}]
)
def test_bad_arguments_raise_input_errors(model, options):
    with pytest.raises(dragoman.InputError):
        model.translate(["He buys a car."], **options)


def test_a_sentence_is_the_same_alone_and_beside_a_long_one(model, sentences):
    together = model.translate([*sentences, "the tired baker and " * 12])
    assert texts(together[:-1]) == texts(model.translate(sentences, batch_size=1))


def test_input_is_composed_and_keeps_only_its_indentation(model):
    (untidy,) = model.translate(unicodedata.normalize("NFD", "  Müller buys a café. "))
    assert untidy.text == "  " + model.translate(["Müller buys a café."])[0].text


def test_n_best_at_the_length_limit_is_distinct_ranked_and_flagged(cli, trained, sentences):
    done = cli("translate", trained.path, "--n-best", 5, "--beam", 2, "--max-length", 2, stdin=sentences[0])
    result = json.loads(done.out)
    alternatives = result.pop("alternatives")
    assert len({each["text"] for each in alternatives}) == 5
    assert alternatives == sorted(alternatives, key=lambda each: -each["score"])
    assert all(each["truncated"] for each in alternatives)
    assert result == alternatives[0] | {"warnings": []}
    assert "The length limit cut 1 of 1" in done.err


def test_n_best_of_a_split_line_is_distinct_and_ranked(model, sentences):
    (result,) = model.translate(" ".join(sentences), n_best=3)
    assert len(set(texts(result.alternatives))) == 3
    assert [each.score for each in result.alternatives] == sorted(
        (each.score for each in result.alternatives), reverse=True
    )


def test_an_ensemble_of_a_model_with_itself_is_that_model(cli, trained, sentences):
    alone, doubled = (
        [
            json.loads(line) | {"warnings": None}
            for line in cli(
                "translate", trained.path, "--format", "jsonl", *extra, stdin="\n".join(sentences)
            ).out.splitlines()
        ]
        for extra in ([], ["--ensemble", trained.model])
    )
    assert [pytest.approx(each, abs=1e-5) for each in alone] == doubled
    assert alone[0].keys() == {"text", "score", "truncated", "warnings"}


def test_an_ensemble_needs_one_tokenizer(model, trained, train, sentences):
    with pytest.raises(dragoman.InputError, match="same tokenizer"):
        model.translate(sentences, ensemble=[dragoman.load(train("own", steps=2))])
    member = dragoman.load(train("shared", {"tokenizer.from": trained.path}, steps=2))
    assert model.translate(sentences[0], ensemble=[member])[0].score < model.translate(sentences[0])[0].score


def test_temperature_flattens_the_scores(model, sentences):
    assert model.translate(sentences[0], temperature=2)[0].score < model.translate(sentences[0])[0].score


def test_the_output_file_is_replaced_only_by_a_whole_result(cli, trained, model, tmp_path, sentences):
    file = tmp_path / "text"
    file.write_text("\n".join(sentences))
    file.chmod(0o600)
    failed = cli("translate", trained.path, "-o", file, stdin=b"fine\nGr\xf6\xdfe\n")
    assert failed.status == 2
    assert "standard input:2" in failed.err
    assert "--encoding" in failed.err
    assert cli("translate", trained.path, file, "-o", file).status == 0
    assert file.read_text().splitlines() == texts(model.translate(sentences))
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--beam", 0], "search.beam cannot be '0'"),
        (["--n-best", 0], "n-best must be"),
        (["--temperature", "nan"], "search.temperature"),
        (["--device", "tpu"], "not available"),
        (["--target-lang", "fr"], "translates en to de"),
        (["missing.txt"], "missing.txt"),
        (["A sentence, not a file. " * 20], "not a file"),
        (["-o", "no/such/folder/out"], "cannot be written"),
    ],
)
def test_bad_usage_exits_2_with_a_message(cli, trained, flags, message):
    done = cli("translate", trained.path, *flags, stdin="He buys a car.")
    assert (done.status, done.out) == (2, "")
    assert message in done.err


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (
            "config.json",
            lambda old: old.replace(b'"format_version": 2', b'"format_version": 3'),
            "upgrade Dragoman",
        ),
        ("config.json", lambda old: old[:50], "config.json:.*not valid JSON"),
        ("config.json", lambda old: b"[" * 100_000, "not valid JSON"),
        ("config.json", lambda old: old.replace(b'"dim": 48', b'"dim": 16384'), "too small for the model"),
        (
            "config.json",
            lambda old: old.replace(b'"qk_norm": true', b'"qk_norm": false'),
            "key_norm.weight is left over",
        ),
        ("model.safetensors", lambda old: old[:-9], "damaged"),
        ("model.safetensors", lambda old: old[:-4] + b"\xff" * 4, "not finite"),
        ("tokenizer.model", lambda old: old[:-9], "tokenizer.model"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(trained, tmp_path, file, change, message):
    copy = shutil.copytree(trained.model, tmp_path / "model")
    (copy / file).write_bytes(change((copy / file).read_bytes()))
    with pytest.raises(dragoman.InputError, match=message):
        dragoman.load(copy)


def test_evaluate_equals_sacrebleu_on_the_raw_files(cli, trained, model, tmp_path, toy):
    pairs = [(source, target.replace("ü", "ǚ☃")) for source, target in toy[2000:2040]]
    sources, references = zip(*pairs, strict=True)
    outputs = texts(model.translate(sources))
    wanted = [score(outputs, [references]).score for score in (sacrebleu.corpus_bleu, sacrebleu.corpus_chrf)]
    (tmp_path / "out").write_text("\n".join(outputs))
    (tmp_path / "ref").write_text("\n".join(references) + "\n")
    for arguments in (
        [trained.path, "--pairs", write_pairs(tmp_path / "test.tsv", pairs)],
        ["--hypotheses", tmp_path / "out", "--references", tmp_path / "ref"],
    ):
        scores = json.loads(cli("evaluate", *arguments, "--json").out)
        assert [scores["bleu"], scores["chrf"]] == wanted
        assert "tok:13a" in scores["signature"]


def test_evaluate_picks_the_chinese_tokenizer_and_refuses_unequal_files(cli, tmp_path):
    (tmp_path / "out").write_text("吸烟对你的健康不好。\n")
    (tmp_path / "test.zh").write_text("吸烟对你的健康有害。\n")
    arguments = ["evaluate", "--hypotheses", tmp_path / "out", "--references", tmp_path / "test.zh"]
    assert "tok:zh" in cli(*arguments).out
    assert "bleu" not in json.loads(cli(*arguments, "--metric", "chrf", "--json").out)
    (tmp_path / "out").write_text("一\n二\n")
    assert "has 2 lines, but" in cli(*arguments).err


def test_a_model_that_we_train_has_learned_to_copy(model):
    found = model.translate(["The woman buys {item}.", "Kowalczyk sells a car.", "THE WOMAN BUYS A CAR."])
    assert [each.warnings for each in found] == [[], [], []]
    assert "{item}" in found[0].text
    assert "Kowalczyk" in found[1].text
    assert found[2].text == model.translate("The woman buys a car.")[0].text.upper()


def test_glossaries_and_the_count_of_warnings(cli, trained, tmp_path):
    (terms := tmp_path / "terms.csv").write_text("de;en\nKarosse;car\n", "cp1252")
    (memory := tmp_path / "memory.tsv").write_text("See you.\tTschüs.\n", "cp1252")
    flags = ["--glossary", terms, "--glossary", memory, "--encoding", "cp1252"]
    done = cli("translate", trained.path, *flags, stdin="He buys the CAR.\nsee you.\nПривет\n")
    first, *others = done.out.splitlines()
    assert "Karosse" in first
    assert others == ["Tschüs.", "Привет"]
    assert "1 warning to check:\n  1 lost_characters, first on line 3: 'Привет'" in done.err
    assert cli("translate", trained.path, "--glossary", terms, "-o", terms, "--format", "text").status == 2


def test_no_protect_sends_the_text_as_it_is(cli, trained):
    assert cli("translate", trained.path, stdin="***").out == "***\n"
    assert cli("translate", trained.path, "--no-protect", stdin="***").out != "***\n"


def test_text_as_a_format_keeps_its_lines(model, sentences):
    (found,) = model.translate(f"{sentences[0]}\r\n\n  {sentences[1]}\n", input_format="text")
    assert found.text == "{}\r\n\n  {}\n".format(*texts(model.translate(sentences[:2])))


def test_an_exported_model_protects_too():
    exported = dragoman.load(FORMAT_1 / "ctranslate2")
    found = exported.translate(["The woman buys {item}.", "Bye."], glossary={"bye.": "Tschüs."})
    assert found[0].text.count("{item}") == 1
    assert found[1].text == "Tschüs."
