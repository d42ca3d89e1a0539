import importlib.util

import pytest
import sacrebleu

from dragoman.errors import InputError
from dragoman.metrics.bleu import bleu, bleu_tokenizer_for, chrf

HYPOTHESES = ["A dog runs on the beach.", "", "The flat has 40 m2 of space.", "我喜欢这只小狗。"]
REFERENCES = ["A dog runs on a beach.", "Hello.", "The flat has 40 m² of space.", "我喜欢那只小狗。"]


@pytest.mark.parametrize("tokenizer", ["13a", "intl", "zh", "char", "none"])
def test_bleu_equals_sacrebleu(tokenizer):
    score, signature = bleu(HYPOTHESES, REFERENCES, tokenizer)
    assert score == sacrebleu.corpus_bleu(HYPOTHESES, [REFERENCES], tokenize=tokenizer).score
    assert f"tok:{tokenizer}|" in signature


def test_chrf_equals_sacrebleu():
    score, signature = chrf(HYPOTHESES, REFERENCES)
    assert score == sacrebleu.corpus_chrf(HYPOTHESES, [REFERENCES]).score
    assert "nc:6" in signature


def test_empty_lines_score_zero():
    assert bleu([""], [""], "13a")[0] == chrf([""], [""])[0] == 0


def test_tokenised_text_draws_no_warning(caplog):
    texts = ["a dog runs here ."] * 200
    assert bleu(texts, texts, "none")[0] == pytest.approx(100)
    assert not caplog.records


@pytest.mark.parametrize(
    ("language", "reference", "expected"),
    [
        ("mt", "我喜欢小狗。", "zh"),
        ("cn", "我喜欢小狗。", "zh"),
        ("de", "Ich mag Hunde.", "13a"),
        ("zh-Hant", "", "zh"),
        ("zho_Hans", "我喜欢小狗。", "zh"),
        ("ja", "", "char"),
        ("TH", "ฉันชอบสุนัข", "char"),
        ("ko", "나는 개를 좋아한다.", "13a"),
        (None, "Tom喜欢小狗。", "zh"),
        ("tgt", "我喜欢小狗。", "zh"),
        (None, "私は犬が好きです。", "char"),
        (None, "ฉันชอบสุนัข", "char"),
        (None, "The sign 犬 means dog.", "13a"),
        (None, "", "13a"),
    ],
)
def test_the_tokenizer_follows_the_language_or_the_script(language, reference, expected):
    assert bleu_tokenizer_for(language, [reference]) == expected


@pytest.mark.parametrize(("name", "message"), [("moses", "unknown.*13a"), ("flores101", "download")])
def test_unusable_tokenizers_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        bleu(HYPOTHESES, REFERENCES, name)


@pytest.mark.skipif(importlib.util.find_spec("MeCab") is not None, reason="MeCab is installed")
def test_a_missing_package_is_named():
    with pytest.raises(InputError, match=r"sacrebleu\[ja\]"):
        bleu(HYPOTHESES, REFERENCES, "ja-mecab")


def test_unequal_or_empty_lists_are_refused():
    with pytest.raises(InputError, match="3 hypotheses for 4 references"):
        bleu(HYPOTHESES[:3], REFERENCES, "13a")
    with pytest.raises(InputError, match="nothing to score"):
        chrf([], [])
