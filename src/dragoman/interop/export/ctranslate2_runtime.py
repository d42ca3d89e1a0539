"""The back end of a translator that was exported to CTranslate2. Nothing here imports torch."""

import logging
import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NoReturn, Self

from dragoman import limits
from dragoman.config.options import SearchOptions
from dragoman.config.schema import SearchConfig
from dragoman.decoding.hypotheses import Hypothesis
from dragoman.errors import InputError
from dragoman.extras import import_extra
from dragoman.folder.config import LENGTH_SLACK, Described, TranslationConfig
from dragoman.inference.backend import check_count
from dragoman.inference.translation.backend import TranslationBackend
from dragoman.iteration import blocks, cores
from dragoman.threads import share_cores
from dragoman.tokenizers import Tokenizer, TokenizerPair
from dragoman.turns import give_way

_BATCH_SENTENCES = 32
# A narrower model gains more from a batch on each core than from sharing one batch out.
_WIDE = 384
# Any other option is refused, so that none is ever ignored.
_OPTIONS = (
    *("source_lang", "target_lang", "beam", "n_best", "length_penalty", "max_length", "batch_size"),
    *("glossary", "protect"),
)
_IDLE = (("temperature", 1), ("shortlist", False))
# Any other search key that a model stores gets a warning. `lm_weight` does nothing without `--lm`.
_KEYS = (
    *(*_OPTIONS, "min_length", "max_length_ratio", "min_length_ratio"),
    *("no_repeat_ngram", "copy_unknown", "lm_weight"),
)
_COMPUTE_TYPES = {"auto": "default", "fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "int8": "int8"}
_USE_ORIGINAL = "use the model that it was exported from"

log = logging.getLogger(__name__)


def token_names(tokenizer: Tokenizer) -> list[str]:
    """CTranslate2 knows tokens by name, so every id needs one of its own."""
    names: dict[str, None] = {}
    for index in range(tokenizer.size):
        name = tokenizer.pieces[index] if index < len(tokenizer.pieces) else ""
        names[name if name and name not in names else f"<token {index}>"] = None
    return list(names)


@dataclass(frozen=True)
class CTranslate2Model(Described[TranslationConfig]):
    engine: Any
    source_names: list[str]
    target_names: list[str]
    target_ids: dict[str, int]

    def room(self, side: int) -> int:
        """The tokens that the table of positions leaves after the prompt. The source is side 0."""
        table = self.config.export.positions[side] if self.config.export else None
        return (table or limits.OUTPUT_TOKENS) - len(self.prompts[side])

    def named_source(self, tokens: Sequence[int]) -> list[str]:
        return [
            self.source_names[token] for token in (*self.prompts[0], *tokens, self.tokenizers.source.eos_id)
        ]

    def named_target(self, tokens: Sequence[int]) -> list[str]:
        return [self.target_names[token] for token in (*self.prompts[1], *tokens)]

    def log_probabilities(self, source: Sequence[int], target: Sequence[int]) -> list[float]:
        """Of each target token, and of the end token."""
        (scored,) = self.engine.score_batch(
            [self.named_source(source)], [self.named_target(target)], max_input_length=0
        )
        return scored.log_probs[len(self.prompts[1]) :]

    def hypothesis(self, names: list[str], score: float) -> Hypothesis:
        tokens = [self.target_ids[name] for name in names[len(self.prompts[1]) :]]
        ended = tokens[-1:] == [self.tokenizers.target.eos_id]
        return Hypothesis(tokens[:-1] if ended else tokens, score, not ended)


class CTranslate2Backend(TranslationBackend[CTranslate2Model]):
    @property
    def sentence_tokens(self) -> int:
        return min(self.model.config.max_sentence_tokens, self.model.room(0))

    def with_options(self, options: SearchOptions) -> Self:
        for name, value in options.items():
            if name not in _OPTIONS and value not in (None, (), []) and (name, value) not in _IDLE:
                raise InputError(
                    f"a CTranslate2 model cannot take --{name.replace('_', '-')}; {_USE_ORIGINAL}"
                )
        return super().with_options(options)

    def translate_waiting(self, texts: Iterable[str], k: int) -> NoReturn:
        raise InputError(f"a CTranslate2 model cannot take --wait-k; {_USE_ORIGINAL}")

    def stream(self, k: int, tentative: bool) -> NoReturn:
        raise InputError(f"a CTranslate2 model cannot stream; {_USE_ORIGINAL}")

    def search(self, sources: Sequence[Sequence[int]]) -> list[list[Hypothesis]]:
        model, config, size = self.model, self.config, self.batch_size or _BATCH_SENTENCES
        # Different tokens can spell one text, so n-best needs some hypotheses to spare.
        width, prompt = max(config.beam, 2 * self.n_best - 1), model.named_target([])
        most = [min(model.room(1), config.length_limit(len(source) + 1, LENGTH_SLACK)) for source in sources]
        least = [
            max(1, config.min_length, int(config.min_length_ratio * (len(each) + 1))) for each in sources
        ]

        def begin(group: list[int]) -> list[Any]:
            longest = max(most[index] for index in group)
            return model.engine.translate_batch(
                [model.named_source(sources[index]) for index in group],
                [prompt] * len(group) if prompt else None,
                beam_size=width,
                num_hypotheses=width if self.n_best > 1 else 1,
                length_penalty=config.length_penalty,
                max_decoding_length=len(prompt) + longest,
                min_decoding_length=len(prompt) + min(longest, least[group[0]]),
                no_repeat_ngram_size=config.no_repeat_ngram,
                suppress_sequences=[[model.target_names[token]] for token in model.banned_ids],
                max_input_length=0,
                return_scores=True,
                return_end_token=True,
                asynchronous=True,
            )

        order = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
        # A batch has one minimum length.
        groups = (group for _, alike in groupby(order, least.__getitem__) for group in blocks(alike, size))
        pending, running = dict[int, Any](), deque[Any]()
        for group in groups:
            # Only enough to keep the engine busy, since its queue cannot be left or overtaken.
            if len(running) > model.engine.num_translators:
                running.popleft().result()
            give_way()
            pending.update(zip(group, begin(group), strict=True))
            running.append(pending[group[0]])
        results = []
        for index in range(len(sources)):
            found = pending[index].result()
            # CTranslate2 has one length limit for a batch, but a sentence must not gain from its neighbours'.
            if max(map(len, found.hypotheses)) > len(prompt) + most[index]:
                found = begin([index])[0].result()
            distinct: dict[str, Hypothesis] = {}
            for each in map(model.hypothesis, found.hypotheses, found.scores):
                distinct.setdefault(model.text_of(each.tokens) if self.n_best > 1 else "", each)
            results.append(list(distinct.values()))
        return results


def load_backend(
    folder: Path, device: str | None, threads: int | None, precision: str = "auto"
) -> CTranslate2Backend:
    check_count("--threads", threads, 1024)
    share_cores(threads := threads or cores())
    config = TranslationConfig.read(folder)
    for key, value in config.search:
        if key not in _KEYS and value != SearchConfig.model_fields[key].default:
            log.warning("A CTranslate2 model ignores search.%s=%s; for that, %s.", key, value, _USE_ORIGINAL)
    tokenizers = TokenizerPair.load(folder, config.tokenizer)
    library = import_extra("ctranslate2", "this exported model")
    if not (match := re.fullmatch(r"(auto|cpu|cuda)(?::(\d+))?", device or "auto")):
        raise InputError(f"--device must be cpu, cuda or cuda:N, not {device!r}")
    names = token_names(tokenizers.target)

    def open_engine(kind: str) -> Any:
        batches = threads if kind == "cpu" and config.model.dim < _WIDE else 1
        engine = library.Translator(
            str(folder),
            kind,
            device_index=int(match[2] or 0),
            compute_type=_COMPUTE_TYPES[precision],
            inter_threads=batches,
            intra_threads=threads // batches,
        )
        if kind == "cuda":
            # It loads cuBLAS only for its first product, and may want another version than torch has brought.
            engine.translate_batch([[names[tokenizers.target.eos_id]]], max_decoding_length=1)
        return engine

    engine = None
    if match[1] == "auto" and library.get_cuda_device_count():
        try:
            engine = open_engine("cuda")
        except (RuntimeError, ValueError) as error:
            log.warning("CTranslate2 cannot use the GPU, so it runs on the CPU: %s", error)
    try:
        engine = engine or open_engine("cuda" if match[1] == "cuda" else "cpu")
    except (RuntimeError, ValueError, MemoryError) as error:
        raise InputError(f"CTranslate2 cannot load it: {error}", folder) from None
    ids = {name: index for index, name in enumerate(names)}
    return CTranslate2Backend.of(
        CTranslate2Model(config, tokenizers, engine, token_names(tokenizers.source), names, ids)
    )
