"""Utterances from the tiers of ELAN files and TextGrids, and from subtitles."""

import os
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from dragoman.audio.decoding import Clip
from dragoman.corpora.problems import Unusable
from dragoman.corpora.speech.utterance import BAD_TIMES, DerivedId, Entries, Utterance, absolute, is_span
from dragoman.documents.cues import spoken_cues
from dragoman.documents.document import declaring_utf8, decoded, whole
from dragoman.documents.elan import ElanFile
from dragoman.documents.segments import Segments
from dragoman.documents.textgrid import TextGridFile
from dragoman.documents.tiers import Annotation, Tier
from dragoman.errors import InputError
from dragoman.text.lines import clean, one_line, read_lines

TIER_SUFFIXES, SUBTITLE_SUFFIXES = (".eaf", ".textgrid"), (".srt", ".vtt")
UNLABELLED = "an annotation with no text"
_NOT_TRANSCRIPTS = ("translation", "words")
# A translation is that of the annotation with which it shares this much of their time.
_SAME_TIME = 0.8
_BLOCK_BYTES = 2**20
_CUE_TIMES = re.compile(r"[\d:.,]{7,} *--> *[\d:.,]{7,}")


def is_annotated(name: str) -> bool:
    return name.lower().endswith(TIER_SUFFIXES + SUBTITLE_SUFFIXES)


class AnnotatedFile:
    def __init__(
        self, path: Path, encoding: str | None, nearby: Sequence[Path] = (), heard: Path | None = None
    ):
        """`nearby` are the recordings that have its name. Of those that it links to, `heard` comes first."""
        self.path, self._encoding, self._nearby, self._heard = path, encoding, nearby, heard
        self.format = path.suffix.lower()[1:]

    @property
    def recording(self) -> Path | None:
        return self._medium[0]

    @cached_property
    def tiers(self) -> list[Tier]:
        match self._document:
            case ElanFile() as elan:
                # ELAN gives every new file an empty tier of this name.
                return [
                    each for each in elan.tiers(self._medium[1]) if each.annotations or each.name != "default"
                ]
            case TextGridFile() as grid:
                return grid.tiers()
            case text:
                cues = spoken_cues(text, Segments(str(self.path)), is_vtt=self.format == "vtt")
                return [Tier("subtitles", cues)]

    def check_for(self, recording: Path) -> None:
        """That it can be read, and that it can take tiers with this recording's times."""
        _ = self.tiers
        if self.recording and _plain(self.recording.stem) != _plain(recording.stem):
            raise InputError(f"annotates {self.recording}, not {recording}", self.path)

    def with_tiers(self, tiers: Iterable[Tier], path: Path) -> str:
        """The text of a copy that will be stored at `path`."""
        if isinstance(self._document, TextGridFile):
            return self._document.with_tiers(tiers)
        assert isinstance(self._document, ElanFile) and self.recording
        return declaring_utf8(self._document.with_tiers(tiers, self._medium[1], self.recording, path), "eaf")

    def chosen(self, role: str, name: str | None) -> list[Tier]:
        """`tx` stands for `tx@Ana` and `tx@Ben` too, and a name may be a glob."""
        if role == "translation" and name is None:
            return [each for each in self.tiers if _stem(each) == role]
        if name is None or self.format in ("srt", "vtt"):
            # An empty tier counts too: the only one that is filled in may hold notes.
            possible = [each for each in self.tiers if _stem(each) not in _NOT_TRANSCRIPTS]
            return possible if len(set(map(_stem, possible))) == 1 else []
        exact = [
            each
            for each in self.tiers
            if clean(name) in (clean(each.name), clean(each.name).partition("@")[0])
        ]
        return exact or [
            each
            for each in self.tiers
            if _stem(each) == _plain(name) or fnmatchcase(_plain(each.name), _plain(name))
        ]

    def lacks(self, role: str, name: str | None) -> Unusable:
        names = ", ".join(each.name for each in self.tiers)
        if not any(each.annotations for each in self.chosen(role, name) or self.tiers):
            return Unusable("a file with no annotations" + f" in {name}" * bool(name), str(self.path), None)
        fault = f"no tier {name!r}" if name else "it is not clear which tier to read"
        return Unusable(f"{fault}; choose among {names} with --column {role}=TIER", str(self.path), None)

    @cached_property
    def _document(self) -> ElanFile | TextGridFile | str:
        try:
            with self.path.open("rb") as file:
                content = whole(iter(partial(file.read, _BLOCK_BYTES), b""), str(self.path))
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}", self.path) from None
        if content.startswith(b"ooBinaryFile"):
            raise InputError("a binary TextGrid is not read; in Praat, choose 'Save as text file'", self.path)
        text = decoded(content, self.format, Segments(str(self.path)), self._encoding)
        if self.format == "eaf":
            return ElanFile(text, self.path)
        return TextGridFile(text, self.path) if self.format == "textgrid" else text

    @cached_property
    def _medium(self) -> tuple[Path | None, float]:
        """The recording, and the second of it that is the file's time 0."""
        media = self._document.media() if isinstance(self._document, ElanFile) else []
        linked: list[tuple[Path, float]] = []
        for paths, origin in media:
            spellings = (unicodedata.normalize(form, str(each)) for each in paths for form in ("NFC", "NFD"))
            found = filter(os.path.isfile, [*map(str, paths), *spellings])
            linked += [(Path(each), origin) for each in islice(found, 1)]
        if linked:
            # Each has an offset of its own.
            return min(linked, key=lambda link: not (self._heard and link[0].samefile(self._heard)))
        return (Path(absolute(self._nearby[0])) if self._nearby else None), (
            media[0].origin if media else 0.0
        )


def annotated_entries(
    file: AnnotatedFile,
    names: Mapping[str, str],
    roles: Sequence[str],
    translations: AnnotatedFile | None = None,
) -> Entries:
    """`names` has the tiers that the user chose, by role. With no `roles`, only the times are wanted."""
    if not (recording := file.recording):
        kind = "no recording: none is where it links to, and none beside it has its name"
        yield Unusable(kind, str(file.path), None)
        return
    if not (roles or "text" in names):
        yield Utterance(DerivedId(clean(file.path.stem)), Clip(str(recording)), None, str(file.path), None)
        return
    texts, translated = file.chosen("text", names.get("text")), list[Tier]()
    if "translation" in roles:
        other = translations or file
        translated = other.chosen("text" if translations else "translation", names.get("translation"))
        if not translated and (translations or "translation" in names):
            yield other.lacks("translation", names.get("translation"))
            return
        texts = [each for each in texts if translations or each not in translated]
    if not any(each.annotations for each in texts + translated) or (not texts and "text" in names):
        yield file.lacks("text", names.get("text"))
        return
    for speaker, spoken, translation in _paired(texts, translated):
        timed = spoken or translation
        assert timed
        text, target = (each and clean(one_line(each.text)).strip() for each in (spoken, translation))
        if roles and not (text or target):
            yield Unusable(UNLABELLED, str(file.path), timed.line)
        elif not is_span(timed.start, timed.end):
            yield Unusable(BAD_TIMES, str(file.path), timed.line, text or "")
        else:
            clip, name = Clip(str(recording), timed.start, timed.end), DerivedId(clean(file.path.stem))
            target = (target or "") if translated else None
            yield Utterance(name, clip, text, str(file.path), timed.line, speaker and clean(speaker), target)


def untimed_lines(path: Path, encoding: str | None, columns: Mapping[str, str]) -> list[str]:
    """The lines of a transcript that have any text. Of subtitles or tiers, those of the annotations."""
    if unused := columns.keys() - ({"text"} if path.suffix.lower() in TIER_SUFFIXES else set()):
        raise InputError(f"--column {min(unused)} does not apply to this transcript", path)
    if is_annotated(path.name):
        file = AnnotatedFile(path, encoding)
        if not (tiers := file.chosen("text", columns.get("text"))):
            raise InputError(file.lacks("text", columns.get("text")).kind, path)
        annotations = [each for tier in tiers for each in tier.annotations]
        lines = [
            each.text for each in (sorted(annotations) if file.format in ("eaf", "textgrid") else annotations)
        ]
    else:
        lines = [*read_lines(path, encoding)]
        if number := next((number for number, line in enumerate(lines, 1) if _CUE_TIMES.match(line)), None):
            raise InputError(
                "this is a subtitle's time, so the file's name must end in .srt or .vtt", path, number
            )
    if not (texts := [clean(" ".join(line.split())) for line in lines if line.strip()]):
        raise InputError("the transcript is empty", path)
    return texts


def _paired(
    texts: list[Tier], translated: list[Tier]
) -> Iterator[tuple[str | None, Annotation | None, Annotation | None]]:
    """In order of time: each speaker, annotation and translation."""
    others = sorted(
        ((each, tier.speaker) for tier in translated for each in tier.annotations if is_span(*each[:2])),
        key=lambda other: other[0].start,
    )
    starts, unused = [each.start for each, _ in others], dict(enumerate(others))
    pairs: list[tuple[str | None, Annotation | None, Annotation | None]] = []
    for tier in texts:
        for each in tier.annotations:
            reach = (each.end - each.start) * (1 / _SAME_TIME - 1)
            near = range(bisect_left(starts, each.start - reach), bisect_right(starts, each.start + reach))
            fits = [
                (share, unused[index][1] == tier.speaker, index)
                for index in near
                if index in unused and (share := _shared_time(each, unused[index][0])) >= _SAME_TIME
            ]
            pairs.append((tier.speaker, each, unused.pop(max(fits)[2])[0] if fits else None))
    pairs += [(speaker, None, each) for each, speaker in unused.values()]
    return iter(sorted(pairs, key=lambda pair: next(filter(None, pair[1:])).start))


def _shared_time(one: Annotation, other: Annotation) -> float:
    both = min(one.end, other.end) - max(one.start, other.start)
    return both / (max(one.end, other.end) - min(one.start, other.start))


def _plain(name: str) -> str:
    return clean(name).casefold()


def _stem(tier: Tier) -> str:
    return _plain(tier.name).partition("@")[0]
