import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dragoman import limits
from dragoman.errors import InputError
from dragoman.tokenizers import Vocabulary, looks_bpe_split, read_tokenizer
from dragoman.tokenizers.pair import StoredTokenizer

PADDLE = "<s>\n<e>\n<unk>\nthe\nHun@@\nde\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "vocab").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_tokenizer(tmp_path / "vocab")

    return read


def test_ids_are_line_numbers(read):
    vocabulary = read(PADDLE)
    assert (vocabulary.bos_id, vocabulary.eos_id, vocabulary.unk_id, vocabulary.size) == (0, 1, 2, 6)
    assert vocabulary.banned_ids == (0,)
    assert vocabulary.encode(["the  Hun@@\tde cat", ""]) == [[3, 4, 5, 2], []]
    assert vocabulary.decode([0, 3, 4, 5, 2, 4, 1]) == "the Hunde <unk> Hun"


@pytest.mark.parametrize(
    "content",
    [
        PADDLE.replace("\n", "\r\n"),
        PADDLE.replace("\n", " \n"),
        PADDLE.replace("\n", " 12\n"),
        PADDLE.replace("\n", "\t12\n"),
        PADDLE.rstrip(),
        PADDLE + "\n\n",
        PADDLE.encode("utf-8-sig"),
        PADDLE.encode("utf-16"),
        gzip.compress(PADDLE.encode(), mtime=0),
    ],
    ids=["CRLF", "padded", "counts", "tabs", "no newline", "blank end", "BOM", "UTF-16", "gzip"],
)
def test_other_ways_to_save_the_file_read_the_same(read, content):
    assert read(content).fingerprint == read(PADDLE).fingerprint


@pytest.mark.parametrize(
    ("content", "marks", "banned"),
    [
        ("a 5\nb 3\n", (2, 3, 4), (2,)),
        ("<unk>\n<pad>\n<s>\n</s>\na\n", (2, 3, 0), (1, 2)),
        ("[PAD]\n[UNK]\na\n[EOS]\n", (4, 3, 1), (0, 4)),
        ("<blank>\n<unk>\na\n<sos/eos>\n", (3, 3, 1), (0,)),
    ],
)
def test_marks_are_recognised_or_appended(read, content, marks, banned):
    vocabulary = read(content)
    assert (vocabulary.bos_id, vocabulary.eos_id, vocabulary.unk_id) == marks
    assert vocabulary.banned_ids == banned


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb\na\n", "vocab:3: the token 'a' is already on line 1"),
        ("a\n\nb\n", "vocab:2: a blank line"),
        ("a\nnew york\n", "vocab:2: expected a token"),
        ("<unk>\t0\n\u2581a\t-3.2\n", r"vocab:2: .*\.model file"),
        ("</s>: 0\n<unk>: 1\na: 2\n", "YAML"),
        ('{"<unk>":0,"a":1}', "JSON"),
        ("", "no tokens"),
        (b"caf\xe9\n", "vocab:1"),
    ],
)
def test_a_bad_file_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_the_size_limit_counts_unpacked_text(read, monkeypatch):
    monkeypatch.setattr(limits, "TOKENIZER_FILE_BYTES", 100)
    for content in (b"token\n" * 50, gzip.compress(b"token\n" * 50)):
        with pytest.raises(InputError, match="limit of 100 bytes"):
            read(content)


def test_a_decomposed_token_matches_composed_text(read):
    assert read("cafe\u0301\n").encode(["caf\u00e9"]) == [[0]]
    assert read("cafe\u0301\ncaf\u00e9\n").encode(["caf\u00e9"]) == [[1]]


def test_training_keeps_the_most_frequent_tokens():
    assert Vocabulary.train(iter(["d c b", "c a\u00a0a"])).tokens[3:] == ["c", "a\u00a0a", "b", "d"]
    assert Vocabulary.train(["d c b", "c"], size=5).tokens == ["<s>", "<e>", "<unk>", "c", "b"]
    with pytest.raises(InputError, match=r"tokenizer\.size"):
        Vocabulary.train(["a"], size=3)


def test_text_that_spells_a_mark_is_unknown():
    text = "<s> <e> </s> <pad> <unk>"
    vocabulary = Vocabulary.train([f"a {text}"])
    assert vocabulary.encode([text]) == [[vocabulary.unk_id] * 5]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters=" \t\r\n@<["), min_size=1), min_size=1)
)
def test_any_tokens_survive_saving_and_encoding(tmp_path_factory, tokens):
    text = " ".join(tokens)
    trained = Vocabulary.train([text])
    stored, folder = StoredTokenizer.describe(trained, "tokens"), tmp_path_factory.getbasetemp()
    (folder / stored.file).write_bytes(trained.to_bytes())
    loaded = stored.load(folder)
    assert loaded.fingerprint == trained.fingerprint
    assert loaded.decode(loaded.encode([text])[0]) == text


def test_bpe_is_told_from_a_stray_mark():
    plain = [f"line {number} ." for number in range(200)]
    assert looks_bpe_split(plain + [f"hun@@ de {number}" for number in range(20)])
    assert looks_bpe_split(["a do@@ g", "two c@@ ats", "a bird"])
    assert not looks_bpe_split([*plain, "what@@ is", "this@@ now"])
    assert not looks_bpe_split([*plain[:5], "what@@ is"])
    assert not looks_bpe_split(["@@ -1,2 +1,2 @@ def", "me@@example.org", "@@@@ wow", "a @@ b"])
    assert not looks_bpe_split([])


def test_a_vocabulary_past_the_limit_is_refused(read):
    with pytest.raises(InputError, match="vocab: has 1,000,001 tokens, more than the limit of 1,000,000"):
        read("\n".join(map(str, range(1_000_001))))


def test_the_limit_holds_for_a_learned_vocabulary_but_not_for_a_stored_one(read, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "VOCABULARY", 5)
    assert Vocabulary.train(["a b"]).size == Vocabulary.train(["a b c"], 5).size == 5
    with pytest.raises(InputError, match=r"3 different tokens.*tokenizer\.size"):
        Vocabulary.train(["a b c"])
    stored = read("a\nb\nc\nd\ne\n")
    (tmp_path / "tokenizer.txt").write_bytes(stored.to_bytes())
    assert StoredTokenizer.describe(stored, "tokenizer").load(tmp_path).size == 8
