"""Results as new tiers: in a copy of the user's ELAN file or TextGrid, or in a new one."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from dragoman.audio.decoding import SAMPLE_RATE, Clip, audio_blocks
from dragoman.corpora.speech.annotations import AnnotatedFile
from dragoman.corpora.speech.folders import annotations_beside
from dragoman.corpora.speech.utterance import Utterance, absolute
from dragoman.documents.elan import ElanFile
from dragoman.documents.textgrid import TextGridFile
from dragoman.documents.tiers import Annotation, Tier
from dragoman.inference.results import Transcript, Word
from dragoman.inference.speech.phrases import phrases
from dragoman.output import refuse_overwriting


def transcript_tiers(name: str, listed: Sequence[Utterance], results: Sequence[Transcript]) -> list[Tier]:
    """For each speaker. Segments that the user has marked stay as they are; other audio is cut at pauses."""
    tiers: dict[tuple[str, str | None], list[Annotation]] = {}

    def add(tier: str, speaker: str | None, annotations: Iterable[Annotation]) -> None:
        tiers.setdefault((tier, speaker), []).extend(annotations)

    for utterance, result in zip(listed, results, strict=True):
        clip, is_split = utterance.clip, any(word.speaker for word in result.words)
        parts = [
            (
                each.words[0].speaker,
                Annotation(each.words[0].start, each.words[-1].end, each.text.strip()),
                each.words,
            )
            for each in phrases(result)
        ]
        if clip.end is not None and not is_split and not result.error:
            parts = [(None, Annotation(clip.start, clip.end, result.text), list(result.words))]
            if result.transcript:
                add("transcript", utterance.speaker, [Annotation(clip.start, clip.end, result.transcript)])
        for speaker, annotation, words in parts:
            add(name, speaker or utterance.speaker, [annotation])
            # A translation's words have no times of their own.
            if name != "translation":
                add("words", speaker or utterance.speaker, word_annotations(words))
    found = [Tier(f"{tier}@{who}" if who else tier, own, who) for (tier, who), own in tiers.items()]
    return found or [Tier(name, [])]


def word_annotations(words: Sequence[Word]) -> list[Annotation]:
    """One after the other, and none without length, as a tier needs them."""
    annotations: list[Annotation] = []
    for word in words:
        start = max([word.start, *(each.end for each in annotations[-1:])])
        annotations.append(Annotation(start, max(word.end, round(start + 0.001, 3)), word.word))
    return annotations


def own_file(
    kind: str, recording: str, listed_in: str, output: str | None, encoding: str | None
) -> AnnotatedFile | None:
    """The one to copy: that which was named, or else that which is beside the recording."""
    audio, named = Path(absolute(recording)), Path(listed_in)
    paths = [named] if named.suffix.lower() == f".{kind}" else annotations_beside(audio, [f".{kind}"])
    if not paths:
        return None
    refuse_overwriting(output, paths)
    file = AnnotatedFile(paths[0], encoding, [audio], audio if audio.exists() else None)
    file.check_for(audio)
    return file


def with_tiers(
    tiers: Sequence[Tier], kind: str, recording: str, listed_in: str, output: str | None, encoding: str | None
) -> str:
    """The text of the file, which is `eaf` or `textgrid`."""
    audio, path = Path(absolute(recording)), Path(absolute(output or "-"))
    if file := own_file(kind, recording, listed_in, output, encoding):
        return file.with_tiers(tiers, path)
    if kind == "eaf":
        return ElanFile.blank(audio, path).with_tiers(tiers, 0, audio, path)
    seconds = sum(map(len, audio_blocks(Clip(recording), SAMPLE_RATE, []))) / SAMPLE_RATE
    return TextGridFile.blank(seconds, path).with_tiers(tiers)
