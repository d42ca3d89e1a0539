"""A new language for a trained model: the tokens that it lacks, and first weights for their rows."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch

from dragoman import limits
from dragoman.errors import InputError
from dragoman.folder.model import StoredModel
from dragoman.iteration import blocks
from dragoman.text.languages import broader
from dragoman.tokenizers import Tokenizer, TokenizerPair
from dragoman.tokenizers.base import loses
from dragoman.tokenizers.imported import ImportedTokenizer
from dragoman.tokenizers.subwords import SPACE_MARK
from dragoman.tokenizers.vocabulary import split_tokens
from dragoman.training.state import NewRows

# Bytes lose nothing, so a character that they spell is worth a row only if it comes this often.
_OFTEN = 10
# A new row starts this near to the tokens that it is like, and so is not yet their equal in the output.
_LIKENESS = 0.75
# Of a typical weight in its table. At the model's own learning rate, a new row would hardly move.
_STEP = 0.02
_SHOWN = 30
_TABLES = ("target_embedding.", "output.", "ctc.")

log = logging.getLogger(__name__)


def with_characters(
    tokenizers: TokenizerPair, sources: Iterable[str], targets: Iterable[str]
) -> TokenizerPair:
    """Able to spell these texts."""
    return tokenizers.extended(
        pieces=(_lacking(tokenizers.source, sources), _lacking(tokenizers.target, targets))
    )


def in_case_of(tokenizers: TokenizerPair, texts: Iterable[str]) -> TokenizerPair:
    """An imported recogniser that writes in one case keeps its tokens for transcripts in the other."""
    tokenizer = tokenizers.target
    if isinstance(tokenizer, ImportedTokenizer):
        tokenizer = tokenizer.in_case(capitals="".join(texts).isupper())
    return replace(tokenizers, source=tokenizer, target=tokenizer)


def _lacking(tokenizer: Tokenizer, texts: Iterable[str]) -> list[str]:
    """Characters; or words, if the text comes already tokenised."""
    counts = Counter[str]()
    for text in map(" ".join, blocks(texts)):
        counts.update(text if tokenizer.takes_raw_text else split_tokens(text))
    if not tokenizer.takes_raw_text:
        words = [word for word in counts if tokenizer.encode([word]) == [[tokenizer.unk_id]]]
        if tokenizer.size + len(words) > limits.VOCABULARY:
            raise InputError(f"{len(words):,} new tokens take the vocabulary past {limits.VOCABULARY:,}")
        return words
    has_bytes, pieces = "<0x00>" in tokenizer.pieces, set(tokenizer.pieces)
    return [
        character
        for character, count in counts.most_common()
        if not (character.isspace() and unicodedata.category(character) != "Zs")
        and character not in f" \0{SPACE_MARK}"
        and (loses(tokenizer, character) or (has_bytes and count >= _OFTEN and character not in pieces))
    ]


@torch.no_grad()
def inherit(model: StoredModel, initial: StoredModel, lr: float, language: str | None) -> dict[str, NewRows]:
    """Give `model` the weights of `initial`, whose tables grow to fit. Returns the rows that they gained.

    `language` is the nearest to a new one among those that `initial` has, if that is known.
    """
    new_rows, added = {}, dict[str, None]()
    for name, table in initial.network.named_parameters():
        old, new = (
            each.tokenizers.source if name.startswith(("source_", "ctc.")) else each.tokenizers.target
            for each in (initial, model)
        )
        is_kept = all(
            one.lower() == other.lower() for one, other in zip(old.pieces, new.pieces, strict=False)
        )
        if name.startswith(_TABLES) and not (is_kept and new.size >= old.size):
            # Another vocabulary altogether, which starts from nothing.
            table.data = model.network.get_parameter(name).detach().clone()
        if table.shape == model.network.get_parameter(name).shape:
            continue
        usual, kin = table[: old.size].mean(0), _kin(initial, old, new, language)
        rows = torch.stack([usual.lerp(table[ids].mean(0), share) if ids else usual for ids, share in kin])
        if table.ndim > 1:
            new_rows[name] = NewRows(start=old.size, stop=new.size, lr_factor=_STEP * table.std().item() / lr)
        # CTC's blank stays last.
        table.data = torch.cat([table[: old.size], rows, table[old.size :]])
        added |= dict.fromkeys(new.pieces[old.size :])
    model.network.inherit(initial.network)
    if added:
        shown = " ".join(each if each.isprintable() else ascii(each) for each in [*added][:_SHOWN])
        log.info(f"New tokens ({len(added):,}): {shown}{' ...' * (len(added) > _SHOWN)}")
    return new_rows


def _kin(
    initial: StoredModel, old: Tokenizer, new: Tokenizer, language: str | None
) -> Iterator[tuple[list[int], float]]:
    """For each new token, the old ones that it starts from, and how near to them."""
    prompts, ids = initial.config.prompts, {piece: index for index, piece in enumerate(old.pieces)}
    names = prompts.source_languages | prompts.target_languages if prompts else {}
    tags = {code: ids[name] for code, name in names.items() if name in old.special_tokens}
    for piece in new.pieces[old.size :]:
        if piece in new.special_tokens:
            own = language or piece.strip("<>").partition(":")[2]
            nearest = [tag for code, tag in tags.items() if broader(code) == broader(own)]
            # A model's first tags follow the start token, and begin as another one.
            yield nearest or [*tags.values()] or [old.bos_id], 1.0
        else:
            # ñ is like n, and Ä like ä and A.
            forms = [piece.swapcase(), *unicodedata.normalize("NFKD", piece)] if len(piece) == 1 else []
            yield [ids[form] for form in [piece.lower(), *forms] if form in ids], _LIKENESS
