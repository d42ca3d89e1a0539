"""ELAN files. pympi reads and makes them; its writer drops what it does not know, so tiers are spliced in."""

import math
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from html import escape
from itertools import count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from pympi import Elan

from dragoman.documents import xml
from dragoman.documents.tiers import Annotation, Tier, beside
from dragoman.errors import InputError

_SCHEMA = {
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
}
_READ = ("HEADER", "TIME_ORDER", "TIER")
_TYPE = "dragoman"
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")

_Slots = tuple[str, str]


class Medium(NamedTuple):
    """A linked recording."""

    paths: list[Path]  # where it may be
    origin: float  # the second of it that is the file's time 0


class ElanFile:
    def __init__(self, text: str, path: Path):
        self._path, self._tree = path, xml.parse(text, str(path))
        root = self._tree.child("ANNOTATION_DOCUMENT")
        if not (root and root.child("HEADER") and root.child("TIME_ORDER")):
            raise InputError(
                "not an ELAN file: it has no ANNOTATION_DOCUMENT with a HEADER and TIME_ORDER", path
            )
        self._root = root
        self._links = [each for each in root.walk() if each.name == "MEDIA_DESCRIPTOR"]
        if (units := self._section("HEADER").get("TIME_UNITS")) not in ("", "milliseconds"):
            raise InputError(f"its times are in {units}; save it again with ELAN", path)

    @classmethod
    def blank(cls, recording: Path, path: Path) -> "ElanFile":
        document = Elan.Eaf(author="")
        document.remove_tier("default")
        document.properties.clear()
        document.header["TIME_UNITS"] = "milliseconds"
        kind = "audio/x-wav" if recording.suffix.lower() == ".wav" else "unknown"
        document.add_linked_file(recording.as_uri(), _relative_url(recording, path), kind)
        return cls(f'<?xml version="1.0" encoding="UTF-8"?>\n{Elan.to_string(document)}', path)

    def media(self) -> list[Medium]:
        """Sound before video, since a video's own track is mostly the poorer."""
        links = sorted(self._links, key=lambda link: link.get("MIME_TYPE").startswith("video"))
        try:
            return [
                Medium(_places(each, self._path), int(each.get("TIME_ORIGIN") or 0) / 1000) for each in links
            ]
        except ValueError:
            raise InputError("a TIME_ORIGIN is not a whole number", self._path, links[0].line) from None

    def tiers(self, origin: float) -> list[Tier]:
        """Annotations with no times of their own, such as the words of a sentence, are joined."""
        try:
            return list(self._tiers(self._document(), origin))
        except (LookupError, ValueError, RecursionError) as error:
            raise InputError(
                f"an annotation is incomplete, or refers to nothing: {error}", self._path
            ) from None

    def with_tiers(self, tiers: Iterable[Tier], origin: float, recording: Path, path: Path) -> str:
        """The text of a copy that will be stored at `path`."""
        nodes = list(self._root.walk())
        slots, annotations = (
            _free_ids(nodes, *each) for each in (("TIME_SLOT_ID", "ts"), ("ANNOTATION_ID", "a"))
        )
        times, added = [], []
        for tier in beside(tiers, {each.get("TIER_ID") for each in nodes if each.name == "TIER"}):
            speaker = f' PARTICIPANT="{_escaped(tier.speaker)}"' if tier.speaker else ""
            added.append(f'<TIER LINGUISTIC_TYPE_REF="{_TYPE}"{speaker} TIER_ID="{_escaped(tier.name)}">')
            for each in tier.annotations:
                first, last = next(slots), next(slots)
                start, end = (max(0, round(1000 * (time - origin))) for time in each[:2])
                times += [(first, start), (last, max(end, start + 1))]
                added += [
                    "    <ANNOTATION>",
                    f'        <ALIGNABLE_ANNOTATION ANNOTATION_ID="{next(annotations)}" '
                    f'TIME_SLOT_REF1="{first}" TIME_SLOT_REF2="{last}">',
                    f"            <ANNOTATION_VALUE>{_escaped(each.text)}</ANNOTATION_VALUE>",
                    "        </ALIGNABLE_ANNOTATION>",
                    "    </ANNOTATION>",
                ]
            added.append("</TIER>")
        if all(each.get("LINGUISTIC_TYPE_ID") != _TYPE for each in nodes):
            added.append(f'<LINGUISTIC_TYPE LINGUISTIC_TYPE_ID="{_TYPE}" TIME_ALIGNABLE="true"/>')

        order = self._section("TIME_ORDER")
        last_tier = [each for each in self._root.children if each.name in _READ][-1]
        listed = (f'\n        <TIME_SLOT TIME_SLOT_ID="{slot}" TIME_VALUE="{time}"/>' for slot, time in times)
        changes = {order: f"<TIME_ORDER>{order.content.rstrip()}{''.join(listed)}\n    </TIME_ORDER>"}
        changes[last_tier] = "\n    ".join([changes.get(last_tier, last_tier.raw), *added])
        for node in nodes:
            # ELAN numbers new annotations from this.
            if node.name == "PROPERTY" and node.get("NAME") == "lastUsedAnnotationId" and node.end:
                changes[node] = f"{node.start}{int(next(annotations)[1:]) - 1}{node.end}"
        for link in self._links:
            if recording in _places(link, self._path) and recording not in _places(link, path):
                moved = xml.with_attributes(
                    link.start, {"RELATIVE_MEDIA_URL": _relative_url(recording, path)}
                )
                changes[link] = f"{moved[:-1]}/>" if not link.end else moved + link.content + link.end
        return str(self._tree.rewritten(changes.get)).lstrip()

    def _section(self, name: str) -> xml.Node:
        return next(each for each in self._root.children if each.name == name)

    def _document(self) -> Elan.Eaf:
        """pympi takes only a path, and fails on parts that the format leaves optional."""
        parts = "".join(each.raw for each in self._root.children if each.name in _READ[1:])
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder) / "tiers.eaf"
            copy.write_bytes(
                (xml.with_attributes(self._root.start, _SCHEMA) + parts + self._root.end).encode()
            )
            return Elan.Eaf(copy, suppress_version_warning=True)

    def _tiers(self, document: Elan.Eaf, origin: float) -> Iterator[Tier]:
        lines = {each.get("ANNOTATION_ID"): each.line for each in self._root.walk()}
        spans: dict[str, _Slots] = {}
        references: dict[str, tuple[str, ...]] = {}
        for aligned, referring, *_ in document.tiers.values():
            spans |= _timed_slots({key: each[:2] for key, each in aligned.items()}, document.timeslots)
            references |= referring

        def span(key: str) -> _Slots:
            return spans[key] if key in spans else span(references[key][0])

        for name, (aligned, referring, attributes, _) in document.tiers.items():
            texts = {key: each[2] for key, each in aligned.items()} | {
                key: each[1] for key, each in referring.items()
            }
            groups = defaultdict(list)
            for key in texts:
                groups[span(key)].append(key)
            annotations = []
            for slots, keys in groups.items():
                times = (document.timeslots[slot] for slot in slots)
                start, end = (math.nan if time is None else round(origin + time / 1000, 3) for time in times)
                annotations.append(
                    Annotation(start, end, " ".join(map(texts.get, keys, keys)), lines[keys[0]])
                )
            yield Tier(name, annotations, attributes.get("PARTICIPANT") or name.partition("@")[2] or None)


def _timed_slots(own: dict[str, _Slots], times: dict[str, int | None]) -> dict[str, _Slots]:
    """For each annotation of a tier, the nearest slots around it that have times."""
    earlier, later = {last: first for first, last in own.values()}, dict(own.values())

    def timed(slot: str, step: dict[str, str]) -> str:
        return timed(step[slot], step) if times[slot] is None and slot in step else slot

    return {key: (timed(first, earlier), timed(last, later)) for key, (first, last) in own.items()}


def _places(link: xml.Node, file: Path) -> list[Path]:
    """A project that has moved keeps its old absolute paths, so those come last."""
    relative, whole = (
        re.sub(r"^file:/*?(?=[^/]|/[^/]|$)", "", link.get(key)).replace("\\", "/")
        for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL")
    )
    written = filter(None, (relative, whole.rpartition("/")[2], re.sub(r"^/(?=[A-Za-z]:|\.\.?/)", "", whole)))
    folder = file.absolute().parent
    return [Path(os.path.normpath(folder / form)) for each in written for form in (each, unquote(each))]


def _relative_url(recording: Path, file: Path) -> str:
    relative = quote(Path(os.path.relpath(recording, file.absolute().parent)).as_posix(), safe="/ ")
    return relative if relative.startswith("../") else f"./{relative}"


def _free_ids(nodes: list[xml.Node], attribute: str, prefix: str) -> Iterator[str]:
    numbers = (re.sub(r"[^0-9]", "", each.get(attribute))[:15] for each in nodes)
    return (f"{prefix}{number}" for number in count(1 + max(int(each or 0) for each in numbers)))


def _escaped(text: str) -> str:
    return escape(_NOT_XML.sub(" ", text))
