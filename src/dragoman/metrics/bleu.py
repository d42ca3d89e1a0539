"""Corpus BLEU and chrF. sacreBLEU computes both, so the figures compare with published ones."""

from collections.abc import Sequence

import regex
from sacrebleu.metrics import BLEU, CHRF

from dragoman.errors import InputError
from dragoman.text.scripts import ABUGIDAS, HAN, KANA, mostly_unspaced

_BUILT_IN = ("13a", "intl", "zh", "char", "none")
_SACREBLEU_EXTRAS = {"ja-mecab": "ja", "ko-mecab": "ko"}

# sacreBLEU goes by these codes too, and they hold for references that are mostly in Latin letters.
_BY_LANGUAGE = {"zh": "zh", "ja": "char"}
_SAMPLE_LINES = 1000


def bleu_tokenizer_for(language: str | None, references: Sequence[str]) -> str:
    """The name of the sacreBLEU tokenizer that suits the target language, or else the references' script.

    Japanese gets `char` even where MeCab is installed, so that a score does not depend on the machine.
    """
    code = regex.split("[-_]", language or "")[0].lower()
    if code in _BY_LANGUAGE:
        return _BY_LANGUAGE[code]
    sample = "".join(references[:: max(1, len(references) // _SAMPLE_LINES)])
    if not mostly_unspaced(sample):
        return "13a"
    han, other = (len(regex.findall(f"[{script}]", sample)) for script in (HAN, KANA + ABUGIDAS))
    return "zh" if han > 10 * other else "char"


def bleu(
    hypotheses: Sequence[str], references: Sequence[str], tokenizer: str, *, lenient: bool = False
) -> tuple[float, str]:
    """The score from 0 to 100, and sacreBLEU's signature.

    If no hypothesis has four words, the score is 0 however right they are, unless it is `lenient`.
    """
    return _score(bleu_metric(tokenizer, lenient), hypotheses, references)


def bleu_metric(tokenizer: str, lenient: bool = False) -> BLEU:
    if tokenizer not in _BUILT_IN and tokenizer not in _SACREBLEU_EXTRAS:
        cause = "would download a model" if tokenizer in BLEU.TOKENIZERS else "is unknown"
        choices = ", ".join([*_BUILT_IN, *_SACREBLEU_EXTRAS])
        raise InputError(f"the BLEU tokenizer {tokenizer!r} {cause}; choose from {choices}")
    try:
        # `force` only silences a warning about text that looks tokenised, which ours may well be.
        return BLEU(tokenize=tokenizer, force=True, effective_order=lenient)
    except (ImportError, RuntimeError):
        if tokenizer in _BUILT_IN:
            raise
        install = f'pip install "sacrebleu[{_SACREBLEU_EXTRAS[tokenizer]}]"'
        raise InputError(f"the BLEU tokenizer {tokenizer!r} needs MeCab: {install}") from None


def chrf(hypotheses: Sequence[str], references: Sequence[str], word_order: int = 0) -> tuple[float, str]:
    """The score from 0 to 100, and sacreBLEU's signature. A `word_order` of 2 makes it chrF++."""
    return _score(CHRF(word_order=word_order), hypotheses, references)


def length_ratio(hypotheses: Sequence[str], references: Sequence[str], tokenizer: str) -> float:
    """In BLEU's tokens, as its brevity penalty has it."""
    return bleu_metric(tokenizer).corpus_score(list(hypotheses), [list(references)]).ratio


def _score(metric: BLEU | CHRF, hypotheses: Sequence[str], references: Sequence[str]) -> tuple[float, str]:
    if len(hypotheses) != len(references):
        raise InputError(f"there are {len(hypotheses):,} hypotheses for {len(references):,} references")
    if not references:
        raise InputError("there is nothing to score")
    score = metric.corpus_score(list(hypotheses), [list(references)]).score
    return score, str(metric.get_signature())
