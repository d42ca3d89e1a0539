import logging

import pytest

from dragoman.text.languages import same_language
from dragoman.tokenizers.prompts import Prompts, by_code

OPUS = "cmn cmn_Hans cmn_Hant yue_Hant por pob nob nor nno srp_Cyrl srp_Latn fr fr_CA deu"
NLLB = "ace_Arab ace_Latn aka_Latn twi_Latn arb_Arab arz_Arab kor_Hang nob_Latn npi_Deva zho_Hans zho_Hant"


def prompts_for(codes, spelling="{}"):
    return Prompts(target_languages=by_code({code: spelling.format(code) for code in codes.split()}))


def tag_for(prompts, asked):
    return prompts.target_languages[prompts.choose("target", asked)]


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        (OPUS, "zh:cmn zh-TW:cmn_Hant zh-HK:cmn_Hant zh_CN:cmn_Hans pt:por pt-PT:por pt-BR:pob nb:nob"),
        (OPUS, "sr:srp_Cyrl sr-Latn:srp_Latn sr-ME:srp_Latn fr-CA:fr_CA fr-BE:fr de-AT:deu yue:yue_Hant"),
        (NLLB, "ace:ace_Latn tw:twi_Latn ar-EG:arb_Arab ko-KR:kor_Hang nb:nob_Latn ne:npi_Deva zh:zho_Hans"),
    ],
)
def test_the_nearest_tag_is_chosen_and_accepts_the_same_flag_later(codes, expected):
    prompts = prompts_for(codes)
    for asked, tag in (pair.split(":") for pair in expected.split()):
        assert tag_for(prompts, asked) == tag
        assert same_language(asked, prompts.choose("target", asked))


@pytest.mark.parametrize("codes", [OPUS, NLLB])
def test_every_tag_answers_to_its_own_code(codes):
    prompts = prompts_for(codes)
    assert [tag_for(prompts, code) for code in codes.split()] == codes.split()


def test_the_keys_of_a_stored_model_serve_too():
    stored = {"zh": ">>cmn<<", "zh-Hant": ">>cmn_Hant<<", "pt": ">>por<<", "pob": ">>pob<<"}
    prompts = Prompts(target_languages=stored)
    assert [prompts.choose("target", each) for each in ("zh-TW", "pt-BR", "pob", "pt")] == [
        *("zh-Hant", "pob", "pob", "pt"),
    ]


def test_a_choice_is_printed_once(caplog):
    prompts = prompts_for(OPUS, ">>{}<<")
    with caplog.at_level(logging.INFO, "dragoman"):
        for asked in ("zh-TW", "zh-Hant", "zh-TW", "pt-BR", "de", "srp_Latn"):
            prompts.choose("target", asked)
    assert caplog.messages == [
        "The target language zh-TW is this model's >>cmn_Hant<<.",
        "The target language pt-BR is this model's >>pob<<.",
    ]
    assert prompts == prompts_for(OPUS, ">>{}<<")
