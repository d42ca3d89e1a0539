"""From a recipe's `tokenizer` section to tokenizers, trained or loaded."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path

from dragoman import limits
from dragoman.config.schema import TokenizerConfig
from dragoman.errors import InputError
from dragoman.storage import read_bytes, read_json
from dragoman.text.languages import primary
from dragoman.text.lines import read_lines
from dragoman.tokenizers.base import Tokenizer
from dragoman.tokenizers.pair import TokenizerPair
from dragoman.tokenizers.preprocessing import BpeCodes, Moses, Truecaser
from dragoman.tokenizers.subwords import SentencePieceTokenizer, looks_like_sentencepiece
from dragoman.tokenizers.vocabulary import Vocabulary

_DEFAULT_PIECES = 8000
_PREPROCESSING_KEYS = ("moses", "lowercase", "truecase_model", "bpe_codes")


def build_tokenizers(
    config: TokenizerConfig,
    source_texts: Iterable[str],
    target_texts: Iterable[str],
    source_lang: str | None,
    target_lang: str | None,
    reserved: str = "",
) -> TokenizerPair:
    """Load what the recipe names, and train the rest. The texts are iterated at most once."""
    if config.from_ is not None:
        pair = _read_pair(Path(config.from_))
        if config.target_from is not None:
            pair = _with_target(pair, _read_pair(Path(config.target_from)).target)
    elif config.target_from is not None:
        target = _read_pair(Path(config.target_from)).target
        pair = TokenizerPair(_train(config, source_texts, reserved), target)
    elif config.shared:
        tokenizer = _train(config, chain(source_texts, target_texts), reserved)
        pair = TokenizerPair(tokenizer, tokenizer)
    else:
        pair = TokenizerPair(_train(config, source_texts, reserved), _train(config, target_texts, reserved))
    return _with_preprocessing(pair, config, source_lang, target_lang)


def target_tokenizer(config: TokenizerConfig, texts: Iterable[str]) -> TokenizerPair:
    """For a model that reads no text: one tokenizer on both sides. From a translator, it is the target's."""
    tokenizer = _read_pair(Path(config.from_)).target if config.from_ else _train(config, texts)
    return TokenizerPair(tokenizer, tokenizer)


def read_tokenizer(path: Path) -> Tokenizer:
    """A SentencePiece model or a vocabulary file, told apart by content."""
    content = read_bytes(path, limits.TOKENIZER_FILE_BYTES)
    if looks_like_sentencepiece(content):
        tokenizer = SentencePieceTokenizer(content, path)
        _check_size(len(tokenizer.pieces), path)
        return tokenizer
    lines = _read_table(path)
    _check_size(len(lines), path)
    return Vocabulary.parse(lines, path)


def _check_size(tokens: int, path: Path) -> None:
    if tokens > limits.VOCABULARY:
        raise InputError(f"has {tokens:,} tokens, more than the limit of {limits.VOCABULARY:,}", path)


def _read_table(path: Path) -> list[str]:
    """The lines of a vocabulary, BPE codes or a truecasing model, less blank ones at the end."""
    lines, characters = [], 0
    for line in read_lines(path):
        lines.append(line)
        characters += len(line) + 1
        if characters > limits.TOKENIZER_FILE_BYTES:
            raise InputError(f"larger than the limit of {limits.TOKENIZER_FILE_BYTES:,} bytes", path)
    while lines and not lines[-1].strip(" \t"):
        lines.pop()
    return lines


def _train(config: TokenizerConfig, texts: Iterable[str], reserved: str = "") -> Tokenizer:
    if config.type == "words":
        return Vocabulary.train(texts, config.size)
    _refuse_preprocessing(config)
    return SentencePieceTokenizer.train(texts, config.size or _DEFAULT_PIECES, config.type, reserved)


def _read_pair(path: Path) -> TokenizerPair:
    if not path.is_dir():
        tokenizer = read_tokenizer(path)
        return TokenizerPair(tokenizer, tokenizer)
    file = next((f for f in (path / "model" / "config.json", path / "config.json") if f.is_file()), None)
    if file is None:
        raise InputError("not a model or a run: there is no config.json in it, or in its model/", path)
    description = read_json(file).get("tokenizer")
    if not isinstance(description, dict):
        raise InputError("not the config.json of a Dragoman model: it describes no tokenizer", file)
    return TokenizerPair.load(file.parent, description)


def _with_target(pair: TokenizerPair, target: Tokenizer) -> TokenizerPair:
    if target.to_bytes() == pair.source.to_bytes():
        target = pair.source
    if pair.moses is None and pair.truecaser is None and pair.bpe_codes is None:
        return replace(pair, target=target)
    if not (isinstance(pair.source, Vocabulary) and isinstance(target, Vocabulary)):
        raise InputError(
            "tokenizer.from has steps for raw text, so tokenizer.target_from must be a vocabulary"
        )
    moses = pair.moses and Moses(pair.moses.source_lang, pair.moses.target_lang, pair.source, target)
    return replace(pair, target=target, moses=moses)


def _with_preprocessing(
    pair: TokenizerPair, config: TokenizerConfig, source_lang: str | None, target_lang: str | None
) -> TokenizerPair:
    """Add the steps that the recipe names to any that came with a model."""
    source, target = pair.source, pair.target
    if not (isinstance(source, Vocabulary) and isinstance(target, Vocabulary)):
        _refuse_preprocessing(config)
        return pair
    if pair.moses:
        source_lang = source_lang or pair.moses.source_lang
        target_lang = target_lang or pair.moses.target_lang
    if config.moses or pair.moses:
        if not (source_lang and target_lang):
            raise InputError("tokenizer.moses needs both languages: give --source-lang and --target-lang")
        pair = replace(pair, moses=Moses(primary(source_lang), primary(target_lang), source, target))
    if config.lowercase:
        pair = replace(pair, lowercase=True)
    if config.truecase_model is not None:
        path = Path(config.truecase_model)
        pair = replace(pair, truecaser=Truecaser(_read_table(path), path, source.ids))
    if config.bpe_codes is not None:
        path = Path(config.bpe_codes)
        pair = replace(pair, bpe_codes=BpeCodes(_read_table(path), path, source.ids))
    if pair.lowercase and pair.truecaser:
        raise InputError("give only one of tokenizer.lowercase and tokenizer.truecase_model")
    return pair


def _refuse_preprocessing(config: TokenizerConfig) -> None:
    for key in _PREPROCESSING_KEYS:
        if getattr(config, key):
            raise InputError(
                f"tokenizer.{key} is for text that was tokenised beforehand, but a SentencePiece model takes"
                " raw text. Remove the key, or use tokenizer.type=words with prepared text"
            )
