"""A pretrained model's tokenizer files as our tables, and its languages as our prompts."""

from __future__ import annotations

import base64
import json
import re
from typing import Any

from dragoman import limits
from dragoman.errors import InputError
from dragoman.extras import import_extra
from dragoman.interop.hub.families import UnsupportedError
from dragoman.interop.hub.published import Published
from dragoman.storage import read_bytes
from dragoman.text.languages import english_name, recognize
from dragoman.tokenizers import SentencePieceTokenizer, Tokenizer, TokenizerPair
from dragoman.tokenizers.imported import ImportedTokenizer, PieceTable
from dragoman.tokenizers.prompts import Prompts, by_code

# How each family spells a language's tag, with the code as the group.
_TAGS = {
    "marian": r">>(.+)<<",
    "m2m_100": r"__([a-z]{2,3})__|([a-z]{3}_[A-Z][a-z]{3})",
    "whisper": r"<\|([a-z]{2,3})\|>",
}
_ENGLISH_WHISPER = 51_864  # its vocabulary; the multilingual ones are larger
_M2M_CODES = {
    "m2m100": """
        af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi
        hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns
        oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh
        zu
    """,
    "wmt21": "en ha is ja cs ru zh de",
}
_MARK = re.compile(r"</?s>|<pad>|<unk>|<mask>|<extra_id_\d+>|<\|.*\|>|>>.+<<|__[a-z]{2,3}__|madeupword\d+")


def read_tokenizers(published: Published) -> TokenizerPair:
    config = published.config
    if published.has("source.spm"):
        separate = published.settings("tokenizer_config.json").get("separate_vocabs")
        target_size = config.get("decoder_vocab_size") if separate else None
        return TokenizerPair(
            _mapped(published, "source.spm", "vocab.json"),
            _mapped(published, "target.spm", "target_vocab.json" if separate else "vocab.json", target_size),
        )
    if published.has("tokenizer.json"):
        tokenizer = _described(published, published.settings("tokenizer.json"))
    elif published.has("merges.txt"):
        tokenizer = _described(published, _byte_level(published))
    elif published.has("sentencepiece.bpe.model") and published.has("vocab.json"):
        tokenizer = _mapped(published, "sentencepiece.bpe.model", "vocab.json")
    elif published.has("spiece.model"):
        tokenizer = _mapped(published, "spiece.model", None)
    else:
        raise InputError(
            "has no tokenizer.json; save a fast tokenizer there, with save_pretrained", published.name
        )
    return TokenizerPair(tokenizer, tokenizer)


def read_prompts(published: Published, tokenizer: Tokenizer) -> Prompts | None:
    kind, marks = published.config["model_type"], tokenizer.special_tokens
    matches = [re.fullmatch(_TAGS[kind], mark) for mark in marks] if kind in _TAGS else []
    tags = by_code({match[match.lastindex or 0]: match[0] for match in matches if match})
    match kind:
        case "marian":
            return Prompts(source="{target}", target_languages=tags) if tags else None
        case "m2m_100":
            if published.settings("tokenizer_config.json").get("legacy_behaviour"):
                raise UnsupportedError("legacy_behaviour, with the language tag after the text")
            if published.has("tokenization_small100.py") or "SMALL100" in str(
                published.settings("tokenizer_config.json")
            ):
                raise UnsupportedError(
                    "SMaLL-100's tokenizer, which tags the source with the target's language"
                )
            if not tags:
                raise InputError("its tokenizer has no language tags", published.name)
            return Prompts(source="{source}", target="{target}", source_languages=tags, target_languages=tags)
        case "bart":
            return Prompts(source="<s>", target="<s>")
        case "whisper":
            if not published.generation("is_multilingual", published.config["vocab_size"] > _ENGLISH_WHISPER):
                return Prompts(target="<|notimestamps|>")
            return Prompts(target="{source} <|{task}|> <|notimestamps|>", source_languages=tags)
    if "<2de>" in tokenizer.pieces:
        raise UnsupportedError("MADLAD's language tags")
    tasks = published.config.get("task_specific_params") or {}
    pairs = [match.groups() for task in tasks if (match := re.fullmatch(r"translation_(\w+)_to_(\w+)", task))]
    sources, targets = ({pair[side]: english_name(pair[side]) for pair in pairs} for side in (0, 1))
    instruction = "translate {source} to {target}:"
    return Prompts(source=instruction, source_languages=sources, target_languages=targets, open_ended=True)


def own_languages(published: Published, prompts: Prompts | None) -> tuple[str | None, str | None]:
    """Those of a model that has only one. Marian also names groups of languages, which are left out."""
    if published.config["model_type"] == "whisper":
        return None if prompts and prompts.source_languages else "en", None
    named = published.settings("tokenizer_config.json")
    source, target = (recognize(named.get(f"{side}_lang") or "") for side in ("source", "target"))
    return source, None if prompts else target


def _mapped(
    published: Published, model: str, table: str | None, size: int | None = None
) -> ImportedTokenizer:
    """A SentencePiece model whose ids are those of a table beside it, or else its own."""
    content = read_bytes(published.folder / model, limits.TOKENIZER_FILE_BYTES)
    if table and not published.has(table):
        raise InputError(f"has {model}, but no {table}", published.name)
    own = SentencePieceTokenizer(content, published.folder / model).pieces
    ids = published.settings(table) if table else {piece: index for index, piece in enumerate(own)}
    ids = _added_tokens(published, ids) | ids
    return _tokenizer(published, ids, set(), size, sentencepiece=base64.b64encode(content).decode())


def _described(published: Published, description: dict[str, Any]) -> ImportedTokenizer:
    vocabulary, added = description["model"]["vocab"], description.get("added_tokens", [])
    ids = (
        vocabulary if isinstance(vocabulary, dict) else {piece: i for i, (piece, _) in enumerate(vocabulary)}
    )
    marks = {each["content"] for each in added if each["special"] or _MARK.fullmatch(each["content"])}
    # Without them, no text can be taken for a mark.
    kept = [each for each in added if each["content"] not in marks]
    ids = ids | {each["content"]: each["id"] for each in added}
    return _tokenizer(published, ids, marks, None, tokenizers=description | {"added_tokens": kept})


def _byte_level(published: Published) -> dict[str, Any]:
    """What `tokenizer.json` would hold, for a model that was saved without it."""
    library, folder = import_extra("tokenizers", "this model's tokenizer"), published.folder
    try:
        built = library.ByteLevelBPETokenizer(str(folder / "vocab.json"), str(folder / "merges.txt"))
    # The library raises nothing narrower.
    except Exception as error:
        raise InputError(f"vocab.json or merges.txt is damaged: {error}", published.name) from None
    description = json.loads(built.to_str())
    description["model"]["vocab"] |= _added_tokens(published, {})
    return description


def _added_tokens(published: Published, ids: dict[str, int]) -> dict[str, int]:
    named = published.settings("tokenizer_config.json")
    added = {each["content"]: int(index) for index, each in named.get("added_tokens_decoder", {}).items()}
    added |= published.settings("added_tokens.json")
    # M2M100's tags follow its table. Older files give their order, and the newest leave it to the reader.
    listed = (published.settings("special_tokens_map.json") | named).get("additional_special_tokens") or []
    tags = [each for each in listed if isinstance(each, str) and each.startswith("__") and each not in ids]
    if not tags and published.config["model_type"] == "m2m_100":
        tags = [f"__{code}__" for code in _M2M_CODES[named.get("language_codes", "m2m100")].split()]
    return {tag: len(ids) + index for index, tag in enumerate(tags)} | added


def _tokenizer(
    published: Published, ids: dict[str, int], marks: set[str], size: int | None, **cutter: Any
) -> ImportedTokenizer:
    size, eos_id = size or published.config["vocab_size"], published.generation("eos_token_id")
    if size > limits.VOCABULARY:
        raise InputError(f"its vocabulary is larger than the limit of {limits.VOCABULARY:,}", published.name)
    pieces = [""] * size
    for piece, index in ids.items():
        if index < size:
            pieces[index] = piece
    table = PieceTable(
        pieces=pieces,
        marks=[index for index, piece in enumerate(pieces) if piece in marks or _MARK.fullmatch(piece)],
        bos_id=published.generation("decoder_start_token_id"),
        eos_id=(eos_id := eos_id[0] if isinstance(eos_id, list) else eos_id),
        unk_id=ids.get("<unk>", eos_id),
        leading_space=published.config["model_type"] == "whisper",
        **cutter,
    )
    return ImportedTokenizer(table, published.folder)
