import io
import json
import sys

import pytest
from sacremoses import MosesTokenizer, MosesTruecaser
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from dragoman.config.schema import TokenizerConfig
from dragoman.corpora.text.toy import toy_corpus
from dragoman.errors import InputError
from dragoman.tokenizers import TokenizerPair, build_tokenizers, preprocessing

PAIRS = [
    *toy_corpus(40, seed=1),
    ('The man\'s dog says "no" (twice).', 'Der Hund sagt "nein" (zweimal).'),
    ("Tom & Anna see Tom.", "Tom & Anna sehen Tom."),
]
ENGLISH, GERMAN = map(list, zip(*PAIRS, strict=True))


def build(source=ENGLISH, target=GERMAN, languages=("en", "de"), **keys):
    keys = {key.rstrip("_"): value if isinstance(value, int) else str(value) for key, value in keys.items()}
    return build_tokenizers(TokenizerConfig(**keys), iter(source), iter(target), *languages)


def save(pair, folder):
    folder.mkdir(parents=True)
    for name, content in pair.files().items():
        (folder / name).write_bytes(content)
    (folder / "config.json").write_text(json.dumps({"tokenizer": pair.description()}))
    return folder


def write(path, text):
    path.write_bytes(text.encode())
    return path


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """The corpus as the real tools prepare it, and the recipe keys that describe how."""
    folder = tmp_path_factory.mktemp("prepared")
    english, german = MosesTokenizer("en"), MosesTokenizer("de")
    tokens = [english.tokenize(text) for text in ENGLISH] + [german.tokenize(text) for text in GERMAN]
    truecaser = MosesTruecaser()
    truecaser.train(tokens[: len(PAIRS)], save_to=str(folder / "truecase"))
    cased = [truecaser.truecase(" ".join(line), return_str=True) for line in tokens[: len(PAIRS)]]
    cased += [" ".join([line[0].lower(), *line[1:]]) for line in tokens[len(PAIRS) :]]
    codes = io.StringIO()
    learn_bpe(io.StringIO("\n".join(cased)), codes, 150)
    bpe = BPE(codes)
    split = [bpe.segment(line) for line in cased]
    return {
        "source": split[: len(PAIRS)],
        "target": split[len(PAIRS) :],
        "type": "words",
        "moses": True,
        "truecase_model": folder / "truecase",
        "bpe_codes": write(folder / "codes", codes.getvalue()),
    }


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("kind", ["bpe", "unigram", "words"])
def test_a_saved_pair_loads_from_a_model_or_a_run(kind, shared, tmp_path):
    pair = build(type=kind, size=350, shared=shared)
    folder = save(pair, tmp_path / "run" / "model")
    assert len(pair.files()) == (1 if shared else 2)
    for loaded in (
        TokenizerPair.load(folder, pair.description()),
        build(from_=folder),
        build(from_=folder.parent),
    ):
        assert loaded.shared == shared == (pair.source.fingerprint == pair.target.fingerprint)
        assert loaded.files() == pair.files()
        assert loaded.target.encode(GERMAN) == pair.target.encode(GERMAN)
        assert loaded.preprocess(ENGLISH[0]) == loaded.postprocess(ENGLISH[0]) == ENGLISH[0]


def test_files_can_be_given_for_one_side_or_both(tmp_path):
    first, second = write(tmp_path / "first", "a\nb\n"), write(tmp_path / "second", "b\na\n")
    assert build(from_=first).shared
    assert build(from_=first, target_from=write(tmp_path / "copy", "a\nb\n")).shared
    pair = build(from_=first, target_from=second)
    assert (pair.shared, pair.source.encode(["a"]), pair.target.encode(["a"])) == (False, [[0]], [[1]])
    pair = build(size=300, target_from=second)
    assert (pair.source.size, pair.target.size) == (300, 5)


def test_references_are_joined_only_for_a_vocabulary():
    assert build(type="words").plain_reference("Hun@@ de  bel@@ len") == "Hunde bellen"
    assert build(size=300).plain_reference("Hun@@ de") == "Hun@@ de"


def test_raw_text_goes_in_and_comes_out(prepared, tmp_path):
    built = build(**prepared, languages=("en-US", "de"))
    folder = save(built, tmp_path / "model")
    assert prepared["bpe_codes"].parent.name not in json.dumps(built.description())
    for pair in built, build(from_=folder, languages=(None, None)):
        assert [pair.preprocess(text) for text in ENGLISH] == prepared["source"]
        decoded = [pair.target.decode(ids) for ids in pair.target.encode(prepared["target"])]
        assert decoded == [pair.plain_reference(text) for text in prepared["target"]]
        assert [pair.postprocess(text) for text in decoded] == GERMAN
        assert pair.preprocess("") == pair.postprocess("") == ""


@pytest.mark.parametrize(
    "training_text",
    [
        "tom &apos;s &quot; well-fed &quot; dog",
        'tom \'s " well-fed " dog',
        "tom &apos;s “ well-fed ” dog",
        "tom &apos;s &quot; well @-@ fed &quot; dog",
    ],
)
def test_moses_options_follow_the_vocabulary(training_text):
    pair = build([training_text], [training_text], ("en", "en"), type="words", moses=True, lowercase=True)
    assert pair.preprocess("Tom's “well-fed” dog") == training_text
    assert pair.postprocess(training_text) in ('tom\'s "well-fed" dog', "tom's “well-fed” dog")


def test_truecasing_keeps_a_rarer_form_that_the_training_text_kept(tmp_path):
    model = write(tmp_path / "model", "may (9/10) May (1)\nin (9/10) In (1)\n")
    pair = build(["may we go in May"], type="words", truecase_model=model)
    assert pair.preprocess("May we go In May") == "may we go in May"


@pytest.mark.parametrize(
    "codes",
    [
        "#version: 0.2\nd o\ndo g</w>\n",
        "\ufeff#version: 0.2\r\nd o \r\n\r\ndo\tg</w>",
        "d o 9\ndo g</w> 5\n",
        "d o\ndo g\ndog </w>\n",
    ],
    ids=["0.2", "untidy", "fastBPE", "0.1"],
)
def test_kinds_of_bpe_codes(codes, tmp_path):
    pair = build(["dog do@@ t"], type="words", bpe_codes=write(tmp_path / "codes", codes))
    assert pair.preprocess("dog dot") == "dog do@@ t"


def test_bpe_avoids_pieces_outside_the_vocabulary(tmp_path):
    codes = write(tmp_path / "codes", "#version: 0.2\nd o\ndo g</w>\n")
    assert build(["do@@ g"], type="words", bpe_codes=codes).preprocess("dog") == "do@@ g"


def test_bpe_has_a_bounded_cache_and_takes_long_words(prepared, monkeypatch):
    monkeypatch.setattr(preprocessing, "_CACHED_WORDS", 10)
    pair = build(**prepared)
    for text in [*ENGLISH, "abc" * 500]:
        assert pair.plain_reference(pair.bpe_codes.split(text)) == text
    assert len(pair.bpe_codes._bpe.cache) < 30


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("bpe_codes", "#version: 0.2\na b\nc\n", "file:3: expected the two parts"),
        ("bpe_codes", "#version: 7\na b\n", "file:1: .*version 7"),
        ("bpe_codes", "", "no BPE merges"),
        ("bpe_codes", "the 10\ndog 3\n", "not BPE codes"),
        ("truecase_model", "the (3/3)\na b\n", "file:2: expected a truecasing entry"),
        ("truecase_model", "", "empty"),
    ],
)
def test_a_bad_file_is_named(key, content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        build(type="words", **{key: write(tmp_path / "file", content)})


@pytest.mark.parametrize("key", ["from_", "target_from", "bpe_codes", "truecase_model"])
def test_a_missing_file_or_a_stray_folder_is_named(key, tmp_path):
    for path in tmp_path / "missing", tmp_path:
        with pytest.raises(InputError, match=path.name):
            build(type="words", **{key: path})


def test_keys_that_cannot_work_are_refused(prepared, tmp_path):
    with pytest.raises(InputError, match=r"tokenizer\.moses.*SentencePiece"):
        build(moses=True)
    with pytest.raises(InputError, match=r"tokenizer\.lowercase.*SentencePiece"):
        build(type="words", lowercase=True, from_=save(build(size=300), tmp_path / "model"))
    with pytest.raises(InputError, match="--target-lang"):
        build(type="words", moses=True, languages=("en", None))
    with pytest.raises(InputError, match="only one of"):
        build(**prepared, lowercase=True)


@pytest.mark.parametrize("module", ["sacremoses", "subword_nmt.apply_bpe"])
def test_a_missing_extra_is_named(module, prepared, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=r'pip install "\.\[moses\]"'):
        build(**prepared)


def test_a_damaged_or_missing_file_in_a_model_is_named(prepared, tmp_path):
    pair = build(**prepared, shared=False)
    folder = save(pair, tmp_path / "model")
    for name, content in pair.files().items():
        (folder / name).write_bytes(content[: content.rindex(b"\n", 0, -1) + 1])
        with pytest.raises(InputError, match=f"{name}: damaged"):
            build(from_=folder)
        (folder / name).unlink()
        with pytest.raises(InputError, match=f"{name}: missing"):
            build(from_=folder)
        (folder / name).write_bytes(content.replace(b"\n", b"\r\n"))
    assert build(from_=folder).files() == pair.files()


@pytest.mark.parametrize("name", ["../tokenizer.txt", "/tokenizer.txt", "..", "a\\b", "", 3])
def test_a_description_cannot_point_outside_the_folder(name, tmp_path):
    description = build(type="words").description()
    description["source"]["file"] = name
    with pytest.raises(InputError, match=r"config\.json: tokenizer\.source\.file"):
        TokenizerPair.load(tmp_path, description)


@pytest.mark.parametrize(
    "config", ["", "[]", "{}", "[" * 100_000, '{"tokenizer": 1}', '{"tokenizer": {}}'], ids=lambda c: c[:20]
)
def test_a_bad_config_is_named(config, tmp_path):
    write(tmp_path / "config.json", config)
    with pytest.raises(InputError, match=r"config\.json"):
        build(from_=tmp_path)
