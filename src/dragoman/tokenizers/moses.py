"""Moses tokenising, with the options that the training text was evidently prepared with."""

from __future__ import annotations

import re

from dragoman.extras import import_extra
from dragoman.tokenizers.vocabulary import Vocabulary


class Moses:
    def __init__(self, source_lang: str, target_lang: str, source: Vocabulary, target: Vocabulary):
        sacremoses = import_extra("sacremoses", "tokenizer.moses")
        self.source_lang, self.target_lang = source_lang, target_lang
        self._tokenizer = sacremoses.MosesTokenizer(source_lang)
        self._detokenizer = sacremoses.MosesDetokenizer(target_lang)
        self._escapes, self._unescapes = _is_escaped(source), _is_escaped(target)
        self._splits_hyphens = "@-@" in source.ids
        has_typographic_quotes = any(re.search("[“”„‘’«»]", token) for token in source.ids)
        self._normalizer = None if has_typographic_quotes else sacremoses.MosesPunctNormalizer(source_lang)

    def tokenize(self, text: str) -> str:
        if self._normalizer:
            text = self._normalizer.normalize(text)
        return self._tokenizer.tokenize(
            text, aggressive_dash_splits=self._splits_hyphens, escape=self._escapes, return_str=True
        )

    def detokenize(self, text: str) -> str:
        text = self._detokenizer.detokenize(text.split(), unescape=self._unescapes)
        # sacremoses leaves a space before a closing typographic quote.
        return re.sub("(“[^“”]*) ”", r"\1”", text)


def _is_escaped(vocabulary: Vocabulary) -> bool:
    """BPE can cut `&apos;` beyond recognition, so the lack of what it stands for is evidence too."""
    tokens = vocabulary.ids
    if any(re.match("&(apos|quot);", token) for token in tokens):
        return True
    return "&" not in tokens and not any(re.search(r"""['"<>\[\]|]""", token) for token in tokens)
