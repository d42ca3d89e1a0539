"""Translating with an exported model. Nothing here imports torch."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from dragoman import limits
from dragoman.config.schema import SearchConfig
from dragoman.decoding.hypotheses import Hypothesis
from dragoman.errors import InputError
from dragoman.extras import import_extra
from dragoman.folder.config import Described, Tokens, TranslationConfig
from dragoman.inference.options import checked_texts, search_config
from dragoman.inference.results import Translation
from dragoman.inference.translation.texts import LENGTH_SLACK, LoadedTranslator, joined, sources_of
from dragoman.tokenizers import Tokenizer, TokenizerPair

_BATCH_SENTENCES = 32
# A narrower model gains more from a batch on each core than from sharing one batch out.
_WIDE = 384


def token_names(tokenizer: Tokenizer) -> list[str]:
    """CTranslate2 knows tokens by name, so every id needs one of its own."""
    names: dict[str, None] = {}
    for index in range(tokenizer.size):
        name = tokenizer.pieces[index] if index < len(tokenizer.pieces) else ""
        names[name if name and name not in names else f"<token {index}>"] = None
    return list(names)


class ExportedTranslator(LoadedTranslator):
    """Has the methods of `Translator`, but for what CTranslate2's search cannot do."""

    def __init__(self, folder: Path, device: str | None, threads: int):
        config = TranslationConfig.read_exported(folder)
        super().__init__(Described(config, tokenizers := TokenizerPair.load(folder, config.tokenizer)))
        self._source_names, self._names = token_names(tokenizers.source), token_names(tokenizers.target)
        self._ids = {name: index for index, name in enumerate(self._names)}
        tables = config.export.positions if config.export else (None, None)
        self._source_table, self._target_table = (table or limits.OUTPUT_TOKENS for table in tables)

        library = import_extra("ctranslate2", "this exported model")
        if not (match := re.fullmatch(r"(auto|cpu|cuda)(?::(\d+))?", device or "auto")):
            raise InputError(f"--device must be cpu, cuda or cuda:N, not {device!r}")
        on_cpu = match[1] == "cpu" or not library.get_cuda_device_count()
        batches = threads if on_cpu and config.model.dim < _WIDE else 1
        try:
            self._engine = library.Translator(
                str(folder), match[1], device_index=int(match[2] or 0), inter_threads=batches,
                intra_threads=threads // batches,
            )  # fmt: skip
        except (RuntimeError, ValueError, MemoryError) as error:
            raise InputError(f"CTranslate2 cannot load it: {error}", folder) from None

    def translate(
        self,
        texts: str | Iterable[str],
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        beam: int | None = None,
        n_best: int | None = None,
        length_penalty: float | None = None,
        max_length: int | None = None,
        temperature: float | None = None,
        ensemble: Sequence[Any] = (),
        lm: Any = None,
        lm_weight: float | None = None,
        batch_size: int | None = None,
        wait_k: int | None = None,
    ) -> list[Translation]:
        unable = {"temperature": temperature not in (None, 1), "ensemble": ensemble, "lm": lm}
        unable |= {"lm-weight": lm_weight, "wait-k": wait_k is not None}
        if name := next(filter(unable.get, unable), None):
            raise InputError(
                f"a CTranslate2 model cannot take --{name}; use the model that it was exported from"
            )
        tokenizers, given = self._model.tokenizers, {"beam": beam, "length_penalty": length_penalty}
        config, before, prompt = self._model.config.with_languages(source_lang, target_lang, tokenizers)
        search = search_config(config.search, n_best, batch_size, given | {"max_length": max_length})
        sentence = min(config.max_sentence_tokens, self._source_table - len(before))
        lines = [
            sources_of(text, tokenizers, sentence, config.max_passage_tokens) for text in checked_texts(texts)
        ]
        sources = [source for line in lines for source in line]
        found = iter(
            self._search(sources, before, prompt, search, n_best or 1, batch_size or _BATCH_SENTENCES)
        )
        return [
            joined(Described(config, tokenizers), list(islice(found, len(line))), n_best) for line in lines
        ]

    def stream(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("a CTranslate2 model cannot stream; use the model that it was exported from")

    def _log_probabilities(self, source: Sequence[int], target: Sequence[int]) -> list[float]:
        """Of each token and the end mark. Both sequences include their prompts."""
        names = [self._names[token] for token in target]
        return self._engine.score_batch([self._named(source)], [names], max_input_length=0)[0].log_probs

    def _search(
        self,
        sources: list[list[int]],
        before: Tokens,
        prompt: Tokens,
        search: SearchConfig,
        n_best: int,
        size: int,
    ) -> list[list[Hypothesis]]:
        # Different tokens can spell one text, so n-best needs some hypotheses to spare.
        width = max(search.beam, 2 * n_best - 1)
        room = self._target_table - len(prompt)
        most = [min(room, search.length_limit(len(source) + 1, LENGTH_SLACK)) for source in sources]
        banned = [[self._names[token]] for token in self._model.tokenizers.target.banned_ids]

        def begin(group: list[int]) -> list[Any]:
            longest = max(most[index] for index in group)
            return self._engine.translate_batch(
                [self._named([*before, *sources[index]]) for index in group],
                [[self._names[token] for token in prompt]] * len(group) if prompt else None,
                beam_size=width, num_hypotheses=width if n_best > 1 else 1,
                length_penalty=search.length_penalty,
                max_decoding_length=len(prompt) + longest,
                min_decoding_length=len(prompt) + min(longest, max(1, search.min_length)),
                no_repeat_ngram_size=search.no_repeat_ngram, suppress_sequences=banned,
                max_input_length=0, return_scores=True, return_end_token=True, asynchronous=True,
            )  # fmt: skip

        order = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
        groups = (order[start : start + size] for start in range(0, len(order), size))
        pending = dict(zip(order, [each for group in groups for each in begin(group)], strict=True))
        results = []
        for index in range(len(sources)):
            found = pending[index].result()
            # CTranslate2 has one length limit for a batch, but a sentence must not gain from its neighbours'.
            if max(map(len, found.hypotheses)) > len(prompt) + most[index]:
                found = begin([index])[0].result()
            rows = zip(found.hypotheses, found.scores, strict=True)
            distinct: dict[str, Hypothesis] = {}
            for each in (self._hypothesis(names[len(prompt) :], score) for names, score in rows):
                distinct.setdefault(self._model.text_of(each.tokens) if n_best > 1 else "", each)
            results.append(list(distinct.values()))
        return results

    def _named(self, source: Sequence[int]) -> list[str]:
        return [self._source_names[token] for token in (*source, self._model.tokenizers.source.eos_id)]

    def _hypothesis(self, names: list[str], score: float) -> Hypothesis:
        tokens = [self._ids[name] for name in names]
        ended = tokens[-1:] == [self._model.tokenizers.target.eos_id]
        return Hypothesis(tokens[:-1] if ended else tokens, score, not ended)
