import io

import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st

from dragoman.corpora.text.toy import toy_corpus
from dragoman.errors import InputError
from dragoman.tokenizers import SentencePieceTokenizer, read_tokenizer

CORPUS = [text for pair in toy_corpus(200, seed=1) for text in pair]
AWKWARD = [
    "क्\u200dष",
    "你好\uff0c世界",
    "12 m²",
    "👩\u200d🔬",
    "ᚠᚢᚦ",
    "a\tb  c\u00a0d\u2028e\u0085f\fg\rh\ni",
    "<s> </s> <unk> <0x0A>",
    "\u2581",
    "\u2581a \u2581 b\u2581\u2581c\0\u2581",
    "\u2585 \u2047 \ufffd \ufeff",
    "",
]


@pytest.fixture(scope="module", params=["bpe", "unigram"])
def tokenizer(request):
    return SentencePieceTokenizer.train(CORPUS + AWKWARD[5:8] * 20, 400, request.param)


def assert_lossless(tokenizer, texts):
    for text, ids in zip(texts, tokenizer.encode(texts), strict=True):
        assert tokenizer.decode(ids) == text
        assert not {tokenizer.eos_id, *tokenizer.banned_ids} & set(ids)


def foreign_model(tmp_path, vocab_size=100, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.Train(
        sentence_iterator=iter(CORPUS), model_writer=model, vocab_size=vocab_size, minloglevel=2, **options
    )
    (tmp_path / "any-name").write_bytes(model.getvalue())
    return read_tokenizer(tmp_path / "any-name")


def test_awkward_text_survives(tokenizer):
    assert_lossless(tokenizer, AWKWARD)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text(max_size=5) | st.sampled_from([" ", "\u2581", "\0", "the", "<s>"]), max_size=8))
def test_any_trimmed_text_survives(tokenizer, parts):
    assert_lossless(tokenizer, ["".join(parts).strip()])


def test_a_large_batch_equals_its_texts_alone(tokenizer):
    texts = CORPUS * 3 + AWKWARD
    assert tokenizer.encode(texts) == [tokenizer.encode([text])[0] for text in texts]
    assert tokenizer.encode([]) == []


def test_marks_are_banned_or_silent(tokenizer):
    assert set(tokenizer.banned_ids) == {tokenizer.bos_id, tokenizer.unk_id}
    assert tokenizer.decode([tokenizer.bos_id, *tokenizer.encode(["a b"])[0], tokenizer.eos_id]) == "a b"


def test_half_a_character_is_refused(tokenizer):
    with pytest.raises(InputError, match="ud83d"):
        tokenizer.encode(["a \ud83d"])


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
def test_training_is_repeatable_and_silent(algorithm, capfd):
    first, second = (SentencePieceTokenizer.train(CORPUS, 400, algorithm) for _ in range(2))
    assert first.to_bytes() == second.to_bytes()
    assert first.fingerprint == second.fingerprint
    assert first.fingerprint != SentencePieceTokenizer.train(CORPUS, 350, algorithm).fingerprint
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
@pytest.mark.parametrize(
    "texts",
    [CORPUS[:20], ["a"], [], [""], ["\u2585"], ["\0\t"], ["<unk>", "<s>"], ["ab" * 1500], ["a" * 70_000]],
    ids=["20 lines", "a", "none", "empty", "block", "controls", "marks", "long word", "longer word"],
)
def test_a_small_or_odd_corpus_shrinks_the_vocabulary(texts, algorithm):
    tokenizer = SentencePieceTokenizer.train(texts, 8000, algorithm)
    assert tokenizer.size < 8000
    assert_lossless(tokenizer, ["A new text.", *texts])


def test_a_corpus_of_long_lines_is_learned_from():
    tokenizer = SentencePieceTokenizer.train([" ".join(CORPUS)], 400)
    assert len(tokenizer.encode(["the"])[0]) == 1


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
@pytest.mark.parametrize("size", [260, 261, 300])
def test_an_alphabet_larger_than_the_size_falls_back_to_bytes(size, algorithm):
    texts = [f"的{chr(0x4E00 + i)}的" for i in range(1000)]
    tokenizer = SentencePieceTokenizer.train(texts, size, algorithm)
    assert tokenizer.size <= size
    assert_lossless(tokenizer, texts)


def test_a_size_below_the_bytes_is_refused():
    with pytest.raises(InputError, match=r"tokenizer\.size is 259.*at least 260"):
        SentencePieceTokenizer.train(CORPUS, 259)


def test_a_model_without_marks_gets_an_end_mark(tmp_path):
    tokenizer = foreign_model(tmp_path, bos_id=-1, eos_id=-1)
    assert (tokenizer.size, tokenizer.bos_id, tokenizer.eos_id, tokenizer.banned_ids) == (101, 100, 100, ())
    assert tokenizer.decode([100, *tokenizer.encode(CORPUS)[0], 100]) == CORPUS[0]


def test_a_model_without_bytes_may_emit_unknown_but_not_padding(tmp_path):
    tokenizer = foreign_model(tmp_path, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    assert (tokenizer.bos_id, tokenizer.eos_id, tokenizer.banned_ids) == (1, 1, (0,))
    assert tokenizer.unk_id in tokenizer.encode(["ᚠ \u2581"])[0]


def test_a_model_with_bytes_and_its_own_normalisation_keeps_unseen_text(tmp_path):
    tokenizer = foreign_model(tmp_path, byte_fallback=True, vocab_size=340)
    assert tokenizer.unk_id in tokenizer.banned_ids
    assert_lossless(tokenizer, ["ᚠa\u2581b"])


def test_a_model_cut_short_is_named(tokenizer, tmp_path, capfd):
    (tmp_path / "cut.model").write_bytes(tokenizer.to_bytes()[:1001])
    with pytest.raises(InputError, match=r"cut\.model.*damaged"):
        read_tokenizer(tmp_path / "cut.model")
    assert capfd.readouterr() == ("", "")
