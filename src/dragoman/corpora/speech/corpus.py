"""One reading of the user's recordings: training and development utterances, and what is wrong with them."""

import hashlib
import logging
import os
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dragoman.audio.decoding import Clip, Notice, audio_blocks
from dragoman.audio.pauses import is_silent
from dragoman.config.schema import Recipe
from dragoman.corpora.problems import Problems
from dragoman.corpora.speech.manifests import read_utterances
from dragoman.corpora.speech.utterance import Utterance
from dragoman.errors import InputError, place
from dragoman.iteration import cores, spread
from dragoman.storage import checksum, json_bytes, read_json, write_file
from dragoman.text.languages import differ

_MOST_HELD_OUT = 1000
_HELD_OUT_SHARE = 0.05
_SLOW_SURVEY = 5000
_NOTES_BYTES = 2**31
_CLIPS_AT_A_TIME = 256
_FULL_SCALE = 0.999

log = logging.getLogger(__name__)


class Sound(NamedTuple):
    samples: int
    swing: float  # from the lowest sample to the highest
    clipped_share: float
    content: int  # a checksum of the file and of the clip's place in it
    notices: tuple[Notice, ...] = ()


class Recording(NamedTuple):
    utterance: Utterance
    text: str  # what the model is to write
    sound: Sound
    transcript: str = ""  # if that is a translation

    @property
    def place(self) -> str:
        return place_of(self.utterance)


def place_of(utterance: Utterance) -> str:
    """Where it is listed and, if that is another file, where its audio is."""
    listed = place(utterance.file, utterance.line)
    return listed if utterance.file == utterance.clip.path else f"{listed}, {utterance.clip.path}"


class SpeechCorpus:
    def __init__(self, recipe: Recipe, folder: Path | None, problems: Problems, rank: int = 0):
        """Only the process of `rank` 0 writes to the run's `folder`."""
        self._rank = rank
        self.problems, self._recipe, self._folder = problems, recipe, folder
        self.rate = recipe.features.sample_rate
        self.translated = differ(recipe.data.source_lang, recipe.data.target_lang)
        self.training = self._read(recipe.data.audio, "training")
        self.identity = {"training data": _identity(self.training)}
        self.held_out = not recipe.data.dev_audio
        if self.held_out:
            self.identity["development data"] = "held out of the training data"
            dev = self._hold_out()
        else:
            dev = self._read(recipe.data.dev_audio, "development")
            self.identity["development data"] = _identity(dev)
            self._note_overlap(dev)
        self.dev_count = len(dev)
        self.dev = [dev[index] for index in sorted(spread(len(dev), recipe.validation.max_examples))]

    def note(self, kind: str, recording: Recording, *, dropped: bool) -> None:
        self.problems.add(kind, recording.place, None, dropped=dropped)

    def refuse_if_mostly_dropped(self, kept: int, listed: int, role: str, file: str) -> None:
        if 2 * kept < listed:
            cause = f"only {kept:,} of {listed:,} {role} utterances can be used"
            raise InputError(" ".join([f"{cause}.", *self.problems.messages()]), file)

    def close(self) -> None:
        """No file stays open."""

    def _read(self, inputs: Sequence[str], role: str) -> list[Recording]:
        from dragoman.audio.decoders import DAMAGE

        data = self._recipe.data
        utterances = read_utterances(
            inputs,
            need_text=True,
            translated=self.translated,
            encoding=data.encoding,
            problems=self.problems,
            columns=data.columns,
            unpack_to=self._folder and self._folder / "unpacked-audio",
        )
        if role == "training" and not self.translated and any(each.translation for each in utterances):
            log.info("The translations are not used; to learn them, give --source-lang and --target-lang.")
        if len(utterances) > _SLOW_SURVEY:
            log.info("Checking the audio of %s %s utterances.", f"{len(utterances):,}", role)
        notes = self._folder and self._folder / f"{role}-audio.json"
        clips = [each.clip for each in utterances]
        sounds = _survey(clips, self.rate, notes, keep=not self._rank)
        recordings = []
        for utterance, sound in zip(utterances, sounds, strict=True):
            if isinstance(sound, InputError):
                self.problems.add("audio that cannot be read", f"{place_of(utterance)}: {sound.cause}", None)
                continue
            # Words of the transcript may have been lost with the damaged part.
            if damage := dict(sound.notices).get(DAMAGE):
                self.problems.add("audio that is damaged", f"{place_of(utterance)}: {damage}", None)
                continue
            for kind, detail in sound.notices:
                self.problems.add(kind, f"{place_of(utterance)}: {detail}", None, dropped=False)
            # Line breaks and runs of spaces cannot be heard.
            text, translation = (
                " ".join((each or "").split()) for each in (utterance.text, utterance.translation)
            )
            recording = (
                Recording(utterance, translation, sound, text)
                if self.translated
                else Recording(utterance, text, sound)
            )
            if sound.samples > data.max_seconds * self.rate:
                self.note(
                    f"longer than {data.max_seconds:g} seconds (data.max_seconds)", recording, dropped=True
                )
            elif is_silent(sound.samples / self.rate, sound.swing):
                self.note("audio that is empty, silent or too short for a word", recording, dropped=True)
            else:
                recordings.append(recording)
        self.refuse_if_mostly_dropped(len(recordings), len(utterances), role, inputs[0])
        return recordings

    def _hold_out(self) -> list[Recording]:
        """Take out whole speakers if there are many, since new voices are what the model will meet."""
        count = len(self.training)
        most = min(_MOST_HELD_OUT, self._recipe.validation.max_examples, max(1, int(_HELD_OUT_SHARE * count)))
        for groups in (
            [each.utterance.speaker or each.sound.content for each in self.training],
            [each.sound.content for each in self.training],
        ):
            sizes = list(Counter(groups).items())
            chosen, taken = set(), 0
            for index in np.random.default_rng(0).permutation(len(sizes)):
                if taken + sizes[index][1] <= min(most, count - 1):
                    chosen.add(sizes[index][0])
                    taken += sizes[index][1]
            if 2 * taken > most:
                dev = [each for each, group in zip(self.training, groups, strict=True) if group in chosen]
                self.training = [
                    each for each, group in zip(self.training, groups, strict=True) if group not in chosen
                ]
                return dev
        cause = "too few different recordings to both train and validate on; add some, or give --dev-audio"
        raise InputError(cause, self.training[0].utterance.file)

    def _note_overlap(self, dev: list[Recording]) -> None:
        trained_on = {each.sound for each in self.training}
        for recording in dev:
            if recording.sound in trained_on:
                kind = "a development recording that is also in the training data, which flatters the score"
                self.note(kind, recording, dropped=False)


def _identity(recordings: list[Recording]) -> str:
    lines = (f"{each.sound.content} {each.text}{each.transcript}\n" for each in recordings)
    content = hashlib.sha256("".join(lines).encode())
    return f"{len(recordings):,} utterances with checksum {content.hexdigest()[:16]}"


def _survey(clips: Sequence[Clip], rate: int, notes: Path | None, *, keep: bool) -> list[Sound | InputError]:
    """Decode every clip, to learn its true length or why it cannot be used.

    `notes` is a file of earlier results, to `keep` these in: unchanged files are not decoded again.
    """
    known: dict[str, Sound] = {}
    if notes and notes.exists():
        with suppress(InputError, TypeError, ValueError):
            for key, (samples, swing, clipped, content, notices) in read_json(notes, _NOTES_BYTES).items():
                known[key] = Sound(samples, swing, clipped, content, tuple(map(Notice._make, notices)))
    count = len(known)
    checksum_of = cache(checksum)

    def measure(clip: Clip) -> Sound | InputError:
        try:
            key = _key(clip, rate)
            if key not in known:
                known[key] = _measured(clip, rate, checksum_of)
            return known[key]
        except InputError as error:
            return error.with_traceback(None)

    results: list[Sound | InputError] = []
    # The decoders release Python's lock.
    with ThreadPoolExecutor(cores()) as pool:
        for start in range(0, len(clips), _CLIPS_AT_A_TIME):
            results += pool.map(measure, clips[start : start + _CLIPS_AT_A_TIME])
    if keep and notes and len(known) > count:
        write_file(notes, json_bytes(known))
    return results


def _key(clip: Clip, rate: int) -> str:
    try:
        status = os.stat(clip.path)  # noqa: PTH116
    except (OSError, ValueError):
        return ""  # Decoding will say why.
    return hashlib.sha256(ascii((clip, rate, status.st_size, status.st_mtime_ns)).encode()).hexdigest()[:24]


def _measured(clip: Clip, rate: int, checksum_of: Callable[[Path], int]) -> Sound:
    samples, swing, clipped = 0, 0.0, 0
    noticed: list[Notice] = []
    for block in audio_blocks(clip, rate, noticed):
        samples += len(block)
        swing = max(swing, float(np.ptp(block)))
        clipped += int(np.count_nonzero(np.abs(block) >= _FULL_SCALE))
    content = zlib.crc32(repr((clip.start, clip.end, clip.channel)).encode(), checksum_of(Path(clip.path)))
    return Sound(samples, swing, clipped / max(samples, 1), content, tuple(noticed))
