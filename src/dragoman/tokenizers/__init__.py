"""Text to token ids and back. `docs/tokenizers.md` explains the choices to users."""

from dragoman.tokenizers.base import Tokenizer, unit_table
from dragoman.tokenizers.build import build_tokenizers, read_tokenizer, target_tokenizer
from dragoman.tokenizers.pair import TokenizerPair
from dragoman.tokenizers.subwords import SentencePieceTokenizer
from dragoman.tokenizers.vocabulary import Vocabulary, looks_bpe_split

__all__ = [
    "SentencePieceTokenizer",
    "Tokenizer",
    "TokenizerPair",
    "Vocabulary",
    "build_tokenizers",
    "looks_bpe_split",
    "read_tokenizer",
    "target_tokenizer",
    "unit_table",
]
