"""From a published model to a model folder of ours, with each of its weights used exactly once."""

import math
import re
import shutil
from pathlib import Path
from statistics import median

import torch
import torch.nn.functional as F
from pydantic import ValidationError
from torch import Tensor, nn

from dragoman.errors import InputError
from dragoman.folder.config import Described, Description, Pretrained
from dragoman.folder.files import CONFIG, WEIGHTS
from dragoman.folder.model import empty_model
from dragoman.folder.weights import weights_of, write_tensors
from dragoman.interop.hub.family import Family
from dragoman.interop.hub.published import SPEECHBRAIN_FILES, Published
from dragoman.interop.hub.speech import Parakeet, SpeechBrainLanguageModel, Whisper
from dragoman.interop.hub.translators import M2M100, T5, Bart, Marian
from dragoman.interop.hub.wav2vec2 import Wav2Vec2
from dragoman.storage import new_folder, write_file
from dragoman.tokenizers import TokenizerPair
from dragoman.tokenizers.prompts import Prompts, Side

# Adam moves every weight by about its rate, and the families' weights differ tenfold in size.
_RATE_OVER_WEIGHT = 0.002
_NAMES_LISTED = 3
# By `model_type`.
FAMILIES = {
    "marian": Marian,
    "m2m_100": M2M100,
    "t5": T5,
    "bart": Bart,
    "whisper": Whisper,
    "parakeet_ctc": Parakeet,
    "wav2vec2": Wav2Vec2,
}


def convert(published: Published, out: Path, source_lang: str | None, target_lang: str | None) -> int:
    """Returns the number of parameters."""
    family, source = family_of(published, source_lang), published.name
    try:
        tokenizers = family.tokenizers()
        config = _description(family, tokenizers, source_lang, target_lang)
        network = _network(family, config, tokenizers)
    except KeyError as error:
        raise InputError(f"the setting {error} is missing from its files", source) from None
    except (TypeError, AttributeError, IndexError, ZeroDivisionError, ValidationError) as error:
        raise InputError(f"its files are not those of a {family.title} model: {error}", source) from None
    sizes = [each.weight.detach().std().item() for each in network.modules() if isinstance(each, nn.Linear)]
    pretrained = Pretrained(family=family.title, rate=float(f"{_RATE_OVER_WEIGHT * median(sizes):.2g}"))
    files = Described(config.model_copy(update={"pretrained": pretrained}), tokenizers).files()
    with new_folder(out) as draft:
        for name, content in files.items():
            write_file(draft / name, content)
        write_tensors(weights_of(network), draft / WEIGHTS)
        # The library writes a file that only its owner can read.
        shutil.copymode(draft / CONFIG, draft / WEIGHTS)
    return sum(weight.numel() for weight in network.parameters())


def family_of(published: Published, source_lang: str | None = None) -> Family:
    if any(map(published.has, SPEECHBRAIN_FILES)):
        return SpeechBrainLanguageModel(published)
    kind, named = str(published.config.get("model_type")), published.config.get("architectures") or ""
    # Early conversions of opus-mt call it a BART.
    if family := Marian if named == ["MarianMTModel"] else FAMILIES.get(kind):
        return family(published, source_lang)
    found, supported = f"{kind} {named}".strip(), ", ".join(each.title for each in FAMILIES.values())
    raise InputError(f"the architecture {found} is not supported; these are: {supported}", published.name)


def _description(
    family: Family, tokenizers: TokenizerPair, source_lang: str | None, target_lang: str | None
) -> Description:
    shape, prompts = family.shape(), family.prompts(tokenizers.source)
    source, target = family.own_languages(prompts)
    values = {"source_lang": source, "target_lang": target, "model": shape, "prompts": prompts}
    values |= {"tokenizer": tokenizers.description(), **family.task_settings(shape, tokenizers.target)}
    config = family.kind.checked(values, family.published.folder)
    config.check_direction(source_lang, target_lang)
    source = source or _listed(prompts, "source", source_lang)
    target = target or _listed(prompts, "target", target_lang)
    config = config.model_copy(update={"source_lang": source, "target_lang": target})
    if config.task == "speech":
        # Refuses a direction that the recogniser does not have.
        config.with_languages(None, None, tokenizers)
    return config


def _listed(prompts: Prompts | None, side: Side, language: str | None) -> str | None:
    return prompts.choose(side, language) if language and prompts and prompts.languages(side) else language


def _network(family: Family, config: Description, tokenizers: TokenizerPair) -> nn.Module:
    shape, source = config.model, family.published.name
    layers = shape.decoder_layers + (0 if config.task == "language" else shape.encoder_layers)
    # Checked first, so that a wrong config cannot make us allocate without bound.
    if sum(read().numel() for read in family.weights.values()) < shape.dim * (
        shape.ffn_dim * layers + tokenizers.target.size
    ):
        raise InputError("its weights are too few for the model in config.json", source)
    network = empty_model(config, tokenizers).network
    _fill(network, family, source)
    return network


def _fill(network: nn.Module, family: Family, source: str) -> None:
    theirs = family.weights
    left = {name for name in theirs if not re.fullmatch(family.unused, name)}
    for name, weight in weights_of(network).items():
        parts = []
        for choices, optional in _their_names(name, family):
            if found := [choice for choice in choices if choice in theirs]:
                # No weight of a layer is needed twice, so its memory can go.
                parts.append(tensor := (theirs.pop(found[0]) if ".layers." in name else theirs[found[0]])())
                # A tied weight may have been saved several times.
                left -= {found[0], *(each for each in found[1:] if torch.equal(theirs[each](), tensor))}
            elif choices[0].endswith(family.zero):
                parts.append(torch.zeros(len(weight) // len(_their_names(name, family))))
            elif family.computed_positions and ".positions." in name:
                parts.append(_sinusoids(len(weight), weight.shape[1], family.position_offset))
            elif not optional:
                raise InputError(f"the weight {choices[0]} is missing", source)
        weight.copy_(_joined(parts, name, weight, family, source))
    if left:
        names = ", ".join(sorted(left)[:_NAMES_LISTED])
        more = f" and {len(left) - _NAMES_LISTED} more" if len(left) > _NAMES_LISTED else ""
        raise InputError(
            f"a {family.title} model has no use for the weights left over: {names}{more}", source
        )


def _their_names(ours: str, family: Family) -> list[tuple[list[str], bool]]:
    """For each part of our weight: the names that it may have, and whether it may be absent."""
    module, _, kind = ours.rpartition(".")
    stack = module.partition(".")[0]
    if layer := re.fullmatch(r"\w+\.layers\.(\d+)\.(.*)", module):
        prefix = family.layer.format(stack=stack, index=layer[1])
        if whole := family.in_layers.get(f"{layer[2]}.{kind}"):
            return [([prefix + whole], False)]
        entry = family.in_layers[layer[2]]
    elif ours in family.outside:
        return [([family.outside[ours]], False)]
    else:
        prefix, entry = "", family.outside.get(module) or family.outside["{stack}" + module[len(stack) :]]
    parts = entry.format(stack=stack, last=1 + (stack == "decoder")).split()
    return [
        ([f"{prefix}{name}.{kind}" for name in part.lstrip("?").split("|")], "?" in part) for part in parts
    ]


def _joined(parts: list[Tensor], name: str, weight: Tensor, family: Family, source: str) -> Tensor:
    their_name = _their_names(name, family)[0][0][0]
    if not all(part.is_floating_point() and part.isfinite().all() for part in parts):
        raise InputError(f"the weight {their_name} is quantised, or not finite", source)
    if name == "output.bias":
        parts = [parts[0].flatten()]
    elif ".positions." in name:
        parts = [parts[0][family.position_offset :]]
    rows = sum(len(part) for part in parts if part.ndim)
    if rows != len(weight) or any(_row_shape(part) != _row_shape(weight) for part in parts):
        raise InputError(
            f"the weight {their_name} has shape {list(parts[0].shape)}, unlike config.json", source
        )
    return (torch.cat(parts) if len(parts) > 1 else parts[0]).reshape(weight.shape)


def _row_shape(weight: Tensor) -> list[int]:
    """A convolution one frame wide is a linear layer."""
    return [size for size in weight.shape[1:] if size != 1]


def _sinusoids(positions: int, dim: int, offset: int) -> Tensor:
    """Sines, then cosines. fairseq, whose positions have an offset, also has other frequencies."""
    half = dim // 2
    dtype, steps = (torch.float32, half - 1) if offset else (torch.float64, dim / 2)
    frequencies = torch.exp(torch.arange(half, dtype=dtype) * -(math.log(10_000) / steps))
    angles = torch.arange(positions + offset, dtype=dtype)[:, None] * frequencies
    return F.pad(torch.cat([angles.sin(), angles.cos()], 1), (0, dim % 2)).float()
