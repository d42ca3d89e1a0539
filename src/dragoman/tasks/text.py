"""Training on text. A language model is trained on pairs with no source, and translation builds on it."""

from __future__ import annotations

import hashlib
import logging
import math
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import TypeVar, cast

import numpy as np
from torch import Tensor

from dragoman.batches.batch import Batch, Tokens, no_source, pad
from dragoman.batches.plan import Ids, Mix, Plan, group_by_size
from dragoman.batches.sampling import TokenSampler
from dragoman.batches.store import Block, Example, TokenStore
from dragoman.config.schema import Recipe, TokenizerConfig
from dragoman.corpora.problems import Problems
from dragoman.corpora.text.corpus import Corpus
from dragoman.corpora.text.pairs import Pair
from dragoman.errors import InputError
from dragoman.folder.config import LENGTH_SLACK, LanguageConfig
from dragoman.folder.model import StoredLanguageModel, TranslationModel
from dragoman.iteration import blocks, cores, ordered_map, spread
from dragoman.models.output import Loss, perplexity, smoothing_floor
from dragoman.nn.positions import position_limit
from dragoman.storage import TOKEN_STORE, json_bytes
from dragoman.tasks.defaults import Statistics
from dragoman.tasks.setup import BaseTask, Findings, Resolve, Setup, describe_lengths, with_languages
from dragoman.text.languages import described
from dragoman.text.marks import STAND_INS
from dragoman.tokenizers import TokenizerPair, build_tokenizers, looks_bpe_split, target_tokenizer
from dragoman.tokenizers.subwords import SPACE_MARK
from dragoman.training import distributed
from dragoman.training.task import Validation, validate_shared

TextModel = TypeVar("TextModel", bound=TranslationModel | StoredLanguageModel)
TokenPair = tuple[Tokens, Tokens]
DevExamples = list[tuple[Pair, Example]]

_SAMPLE_BYTES = 2**20
# Subwords are learned from a sample: this much text for each piece gives steady counts.
_SAMPLE_BYTES_A_PIECE = 2000
_PAIRS_A_WORKER = 50_000
_COUNTED_TEXTS = 10_000
_UNKNOWN_SHARE = 0.02
_SAMPLES_A_DIRECTION = 3
_LOPSIDED_RATIO, _LOPSIDED_TOKENS = 3, 12
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# A replacement character, or UTF-8 that was once read as Windows-1252.
_GARBLED = re.compile("\ufffd|[ÃÂ][\xa1-\xbf]|â€")


log = logging.getLogger(__name__)


class TextSetup(Setup[TextModel]):
    def __init__(self, recipe: Recipe, folder: Path | None, problems: Problems):
        self._recipe, self._folder = recipe, folder
        self._corpus = Corpus(
            recipe.data, recipe.validation.max_examples, folder, problems, distributed.rank()
        )

    @property
    def corpus(self) -> Corpus:
        return self._corpus

    def check(self, resolve: Resolve, initial: TextModel | None) -> Findings:
        corpus, problems = self.corpus, self.corpus.problems
        statistics, tokenizers = self._tokenizers(resolve, initial)
        max_length = resolve(statistics).data.max_length
        sources, targets = array("I"), array("I")
        for pair, example in _encoded(corpus.training_pairs(), tokenizers, max_length, problems):
            sources.append(len(example.source))
            targets.append(len(example.target))
            for kind in _oddities(pair, example, tokenizers):
                problems.add(kind, pair.file, pair.line, dropped=False, text=pair.text)
        if not sources:
            raise _all_too_long("training", next(corpus.training_pairs()), max_length)
        _note_repeats(corpus)
        dev = corpus.dev_count - len(corpus.dev) + len(self._dev_examples(tokenizers, max_length))
        origin = ", held out of the training files" if corpus.held_out else ""
        facts = {
            "Languages": described(*corpus.directions),
            "Training": f"{len(sources):,} {corpus.unit}s",
            "Development": f"{dev:,} {corpus.unit}s{origin}",
            "Dropped": f"{problems.dropped:,}",
            "Vocabulary": f"{tokenizers.target.size:,}",
            "Source": describe_lengths(sources),
            "Target": describe_lengths(targets),
        }
        if not corpus.has_source:
            del facts["Languages"], facts["Source"]
            facts["Text"] = facts.pop("Target")
        return Findings(facts, problems.messages())

    @cached_property
    def _sample(self) -> list[Pair]:
        return self._sample_of(_SAMPLE_BYTES)

    def _sample_of(self, most_bytes: int, *, repeats: bool = False) -> list[Pair]:
        """Each direction has its share of training. With `repeats`, a small one comes again to fill it."""
        sizes, power = self.corpus.text_bytes, 1 / self._recipe.data.temperature
        total = sum(size**power for size in sizes.values())
        shares = {each: size**power / total for each, size in sizes.items()}
        steps = {each: math.ceil(size / (shares[each] * most_bytes)) for each, size in sizes.items()}
        room = min(most_bytes, sizes.total()) * repeats
        copies = {each: max(1, round(shares[each] * room / size)) for each, size in sizes.items()}
        places = {each: count() for each in sizes}
        pairs = self.corpus.training_pairs()
        chosen = (pair for pair in pairs if not next(places[pair.direction]) % steps[pair.direction])
        return [pair for pair in chosen for _ in range(copies[pair.direction])]

    def _prepared(
        self, resolve: Resolve, initial: TextModel | None
    ) -> tuple[Recipe, TokenizerPair, TokenStore]:
        """Tokenise the corpus, which settles the whole recipe."""
        statistics, tokenizers = self._tokenizers(resolve, initial)
        store = self._store(tokenizers, resolve(statistics).data.max_length)
        ratios = (store.target_lengths + 1 - LENGTH_SLACK) / (store.source_lengths + 1)
        statistics = replace(
            statistics,
            tokens=int(store.target_lengths.sum(dtype=np.int64)) + len(store),
            vocabulary=tokenizers.target.size,
            shares_vocabulary=tokenizers.shared,
            longest=_longest(store),
            length_ratio=float(np.quantile(ratios, 0.999)),
        )
        recipe = resolve(statistics)
        return with_languages(recipe, self.corpus.source_lang, self.corpus.target_lang), tokenizers, store

    def _tokenizers(self, resolve: Resolve, initial: TextModel | None) -> tuple[Statistics, TokenizerPair]:
        texts = [text for pair in self._sample for text in pair[:2] if text]
        statistics = Statistics(
            characters=self.corpus.text_bytes.total() / (2 if self.corpus.has_source else 1),
            alphabet=len(set("".join(texts))),
            is_split=looks_bpe_split(texts),
            length_limit=_length_limit(self._recipe, initial, self.corpus.is_multilingual),
        )
        tokenizers = initial.tokenizers if initial else self._new_tokenizers(resolve(statistics).tokenizer)
        return statistics, replace(tokenizers, by_unit=self._recipe.streaming.enabled)

    def _new_tokenizers(self, config: TokenizerConfig) -> TokenizerPair:
        corpus = self.corpus
        sources: Iterable[str] = (pair.source for pair in corpus.training_pairs())
        targets: Iterable[str] = (pair.target for pair in corpus.training_pairs())
        if config.type != "words" and config.size and not (config.from_ and not config.target_from):
            sample = self._sample_of(_SAMPLE_BYTES_A_PIECE * config.size, repeats=True)
            sources, targets = [pair.source for pair in sample], [pair.target for pair in sample]
        if not corpus.has_source:
            return target_tokenizer(config, targets)
        reserved = STAND_INS if self._recipe.search.protect else ""
        return build_tokenizers(config, sources, targets, *corpus.directions[0], reserved)

    def _store(self, tokenizers: TokenizerPair, max_length: int) -> TokenStore:
        """The run's, written unless it is there already."""
        assert self._folder
        corpus, folder = self.corpus, self._folder / TOKEN_STORE
        inputs: list[object] = [corpus.places, corpus.identity, tokenizers.description(), max_length]
        inputs += [pair[:2] for pair in corpus.dev] if corpus.held_out or corpus.is_multilingual else []
        key = hashlib.sha256(json_bytes(inputs)).hexdigest()
        vocabulary = max(tokenizers.source.size, tokenizers.target.size)

        def encoded(record: bytes) -> tuple[Block, Problems]:
            examples = _encoded(
                corpus.training_pairs([record]), tokenizers, max_length, problems := Problems()
            )
            return Block.of((example for _, example in examples), vocabulary), problems

        def all_blocks() -> Iterator[Block]:
            workers = min(cores(), corpus.spool.count // _PAIRS_A_WORKER)
            for block, problems in ordered_map(encoded, corpus.spool.records(), workers):
                corpus.problems.merge(problems)
                yield block

        store = TokenStore.reopen(folder, key) or TokenStore.write(folder, key, all_blocks(), vocabulary)
        kept = set(np.unique(store.directions).tolist()) if store else set()
        if store is None or len(kept) < len(corpus.directions):
            if lost := next((pair for pair in corpus.training_pairs() if pair.direction not in kept), None):
                raise _all_too_long("training", lost, max_length)
            raise InputError("a direction has too few pairs to both train and validate on")
        corpus.remember(self._folder)
        return store

    def _dev_examples(self, tokenizers: TokenizerPair, max_length: int) -> DevExamples:
        examples = list(_encoded(self.corpus.dev, tokenizers, max_length, self.corpus.problems))
        kept = {pair.direction for pair, _ in examples}
        if lost := [pair for pair in self.corpus.dev if pair.direction not in kept]:
            raise _all_too_long("development", lost[0], max_length)
        return examples

    def _examples(self, recipe: Recipe, model: TextModel) -> tuple[TokenStore, DevExamples]:
        corpus, tokenizers, limit = self.corpus, model.tokenizers, _length_limit(recipe, model)
        store = self._store(tokenizers, recipe.data.max_length)
        if _longest(store) > limit:
            raise InputError(
                f"the data has sentences longer than model.max_positions ({limit}); lower data.max_length"
            )
        dev = self._dev_examples(tokenizers, limit)
        corpus.problems.warn()
        _warn_of_unknown_tokens(store, tokenizers)
        direction = f" ({recipe.data.source_lang or 'source'} to {recipe.data.target_lang or 'target'})"
        if corpus.is_multilingual:
            sizes = zip(corpus.directions, np.bincount(store.directions), strict=True)
            direction = f" ({'; '.join(f'{described(each)}: {size:,}' for each, size in sizes)})"
        log.info(
            f"Data: {len(store):,} training {corpus.unit}s{direction if corpus.has_source else ''} "
            f"and {self._describe_dev(len(dev), len(corpus.dev))}. Vocabulary: {tokenizers.target.size:,}."
        )
        return store, dev


def _encoded(
    pairs: Iterable[Pair], tokenizers: TokenizerPair, max_length: int, problems: Problems
) -> Iterator[tuple[Pair, Example]]:
    """Tokenise, and drop the pairs with a side longer than `max_length`, its end token included."""
    for block in blocks(pairs):
        sources = tokenizers.encode_sources([pair.source for pair in block])
        targets = tokenizers.target.encode([pair.target for pair in block])
        for pair, source, target in zip(block, sources, targets, strict=True):
            if max(len(source), len(target)) >= max_length:
                problems.add(
                    f"longer than {max_length} tokens (data.max_length)", pair.file, pair.line, text=pair.text
                )
            else:
                yield pair, Example(source, target, pair.file, pair.line, pair.direction)


def _all_too_long(role: str, first: Pair, max_length: int) -> InputError:
    cause = f"every {role} example is longer than {max_length} tokens; split them, or raise data.max_length"
    return InputError(cause, first.file, first.line)


def _longest(store: TokenStore) -> int:
    return int(max(store.source_lengths.max(), store.target_lengths.max())) + 1


def _warn_of_unknown_tokens(store: TokenStore, tokenizers: TokenizerPair) -> None:
    sides = zip(*map(store.pair, spread(len(store), 1000)), strict=True)
    for name, tokenizer, side in zip(
        ("source", "target"), (tokenizers.source, tokenizers.target), sides, strict=True
    ):
        tokens = np.concatenate(side)
        if (share := (tokens == tokenizer.unk_id).sum() / max(1, len(tokens))) > _UNKNOWN_SHARE:
            log.warning(f"The tokenizer does not know {share:.0%} of the {name}'s tokens (they are lost).")


def _length_limit(
    recipe: Recipe, model: TranslationModel | StoredLanguageModel | None, has_tag: bool = False
) -> int:
    """`data.max_length`, unless a position table is shorter. A prompt takes up part of it."""
    prompt = (
        max(len(side) for each in model.in_each_direction() for side in each.prompts) if model else has_tag
    )
    schemes = filter(None, (recipe.model.positions, recipe.model.decoder_positions))
    tables = [position_limit(scheme, recipe.model) for scheme in schemes]
    return min([recipe.data.max_length, *(table - prompt for table in tables if table)])


def _oddities(pair: Pair, example: Example, tokenizers: TokenizerPair) -> list[str]:
    shorter, longer = sorted([len(example.source), len(example.target)])
    both = f"{pair.source} {pair.target}"
    tests = {
        "the target is a copy of the source": pair.source == pair.target,
        "one side is far longer than the other, as in misaligned lines": (
            pair.source and longer > _LOPSIDED_RATIO * shorter and longer - shorter > _LOPSIDED_TOKENS
        ),
        "a control character": _CONTROL.search(both),
        "characters garbled by a wrong encoding": _GARBLED.search(both),
        "a token that is not in the vocabulary": (
            tokenizers.source.unk_id in example.source or tokenizers.target.unk_id in example.target
        ),
    }
    return [kind for kind, found in tests.items() if found]


def _note_repeats(corpus: Corpus) -> None:
    hashes = np.fromiter((hash(pair[:2]) for pair in corpus.spool), np.int64)
    repeated = np.ones(len(hashes), bool)
    repeated[np.unique(hashes, return_index=True)[1]] = False
    for pair, is_repeat in zip(corpus.spool, repeated, strict=True):
        if is_repeat:
            corpus.problems.add(
                f"a repeat of an earlier {corpus.unit}", pair.file, pair.line, dropped=False, text=pair.text
            )


class LanguageSetup(TextSetup[StoredLanguageModel]):
    def configure(
        self, resolve: Resolve, initial: StoredLanguageModel | None
    ) -> tuple[Recipe, StoredLanguageModel]:
        recipe, tokenizers, _ = self._prepared(resolve, initial)
        config = LanguageConfig.of(
            recipe, **(dict(initial.config) if initial else {}) | {"tokenizer": tokenizers.description()}
        )
        return recipe, StoredLanguageModel.create(config, tokenizers)

    def task(self, recipe: Recipe, model: StoredLanguageModel) -> TextTask[StoredLanguageModel]:
        return TextTask(model, *self._examples(recipe, model), recipe)


class TextTask(BaseTask[TextModel]):
    """As it stands, a language model's task. Translation adds a source, and a search."""

    # A development token costs about this many training tokens.
    _VALIDATION_COST = 0.4
    # For each direction, a pure function of the position in the plan, an example's id, and its tokens.
    augment: Sequence[Callable[[int, int, TokenPair], TokenPair]] = ()

    def __init__(self, model: TextModel, store: TokenStore, dev: DevExamples, recipe: Recipe):
        super().__init__(model, recipe)
        self._store = store
        self._dev, self._directed = dev, cast("list[TextModel]", model.in_each_direction())
        self._smoothing = recipe.loss.label_smoothing
        sizes = np.maximum(store.source_lengths, store.target_lengths) + 1
        amounts = store.target_lengths + 1
        mix = (
            Mix.weighted(recipe.data, store.files, store.file_numbers, amounts)
            if recipe.data.weights
            else None
        )
        if len(self._directed) > 1 and not mix:
            mix = Mix.balanced(store.by_direction(), recipe.data.temperature, amounts)
        self.plan = Plan(sizes, amounts, recipe.batch, recipe.seed, mix=mix)
        self.update_tokens = recipe.batch.tokens
        scored = min(model.tokenizers.target.size, recipe.loss.sampled_tokens or model.tokenizers.target.size)
        self.loss_floor = smoothing_floor(self._smoothing, scored)
        self.chance_loss = math.log(model.tokenizers.target.size)
        dev_tokens = sum(len(example.target) + 1 for _, example in dev)
        self.validation_updates = self._VALIDATION_COST * dev_tokens / recipe.batch.tokens

    def batch(self, ids: Ids, position: int | None = None) -> Batch:
        pairs: list[TokenPair] = [self._store.pair(index) for index in ids.tolist()]
        directions = self._store.directions[ids].tolist()
        if self.augment and position is not None:
            rows = zip(directions, ids.tolist(), pairs, strict=True)
            pairs = [self.augment[direction](position, index, pair) for direction, index, pair in rows]
        batch = self._batch(ids, pairs, directions, position or 0)
        if position is None or not self._recipe.loss.sampled_tokens:
            return batch
        # For the whole update, so that its gradient does not depend on how it is split.
        targets = [self._store.pair(index)[1] for index in self.plan.update(position).tolist()]
        needed: list[Tokens] = [*targets, self._added_tokens, batch.target[:, 1:].flatten().numpy()]
        return replace(batch, sampled=self._sampler.sample(position, needed))

    @cached_property
    def _sampler(self) -> TokenSampler:
        texts = [self._store.pair(index)[1] for index in spread(len(self._store), _COUNTED_TEXTS)]
        size, recipe = self._stored.tokenizers.target.size, self._recipe
        return TokenSampler(texts, size, recipe.loss.sampled_tokens, recipe.seed)

    @cached_property
    def _added_tokens(self) -> list[int]:
        """Those that a batch may have, though the corpus does not."""
        tokenizers = self._stored.tokenizers
        stand_ins = [token for _, token in tokenizers.stand_in_ids]
        spaces = [tokenizers.target.pieces.index(SPACE_MARK)] if stand_ins else []
        return [tokenizers.target.eos_id, *stand_ins, *spaces]

    def loss(self, batch: Batch) -> Loss:
        return self._loss(batch, self._smoothing)

    def place(self, example: int) -> str:
        return self._store.place(example)

    def validate(self, padded_limit: int, number: int) -> Validation:
        """With several directions, each metric is their mean, and each has its own, as in `bleu/es-shp`."""
        parts = [self._validate(direction, padded_limit) for direction in range(len(self._directed))]
        if len(parts) == 1:
            return parts[0]
        metrics = {name: fmean(part.metrics[name] for part in parts) for name in parts[0].metrics}
        metrics["perplexity"] = perplexity(metrics["loss"])
        for (source, target), part in zip(self._stored.config.trained_directions, parts, strict=True):
            metrics |= {f"{name}/{source}-{target}": value for name, value in part.metrics.items()}
        return Validation(
            metrics, [sample for part in parts for sample in part.samples[:_SAMPLES_A_DIRECTION]]
        )

    def _validate(self, direction: int, padded_limit: int) -> Validation:
        model, own = self._directed[direction], [each for each in self._dev if each[0].direction == direction]
        dev = [(example.source, example.target) for _, example in own]
        sizes = np.array([max(map(len, pair)) + 1 for pair in dev])

        def score(ids: Ids) -> tuple[list[Loss], list[str]]:
            groups = group_by_size(ids, sizes, padded_limit)
            batches = (
                self._batch(each, [dev[index] for index in each], [direction] * len(each), 0)
                for each in groups
            )
            sources = [dev[index][0] for index in ids]
            return [self._loss(batch, 0.0) for batch in batches], self._outputs(model, sources, padded_limit)

        metrics, outputs = validate_shared(len(dev), sum(len(target) + 1 for _, target in dev), score)
        return self._judged(model, [pair for pair, _ in own], metrics, outputs)

    def _outputs(self, model: TextModel, sources: Sequence[Tokens], padded_limit: int) -> list[str]:
        return [""] * len(sources)

    def _judged(
        self, model: TextModel, pairs: list[Pair], metrics: dict[str, float], outputs: list[str]
    ) -> Validation:
        return Validation(metrics, [])

    def _loss(self, batch: Batch, smoothing: float) -> Loss:
        return self.model(batch, smoothing)

    def _batch(self, ids: Ids, pairs: Sequence[TokenPair], directions: list[int], position: int) -> Batch:
        sources, targets = zip(*pairs, strict=True)
        tokenizer = self._stored.tokenizers.target
        batch = Batch(ids, *self._source(sources), *pad(targets, tokenizer.bos_id, tokenizer.eos_id))
        batch = replace(batch, prompts=[self._directed[direction].prompts for direction in directions])
        return self._with_latencies(batch, position, self._recipe.streaming.wait_k)

    def _source(self, sources: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        return no_source(len(sources))
