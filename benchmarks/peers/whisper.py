"""Against faster-whisper, with the same weights: errors and word times on a recording of several speakers."""

import sys
from functools import partial

import soundfile
from recordings import Turns

from dragoman.audio.decoding import SAMPLE_RATE
from peers.bench import compare, summary

_MODEL = "openai/whisper-tiny"
_MEASURES = {
    "wer": "WER",
    "deletions": "deleted words",
    "start": "median error of a start, s",
    "end": "of an end, s",
}


def _converted(bench):
    from ctranslate2.converters import TransformersConverter

    if not (folder := bench.folder / "whisper-ct2").exists():
        TransformersConverter(_MODEL, copy_files=["tokenizer.json"]).convert(str(folder))
    return folder


def recognition(bench):
    python, audio = (
        bench.environment("faster-whisper", ["faster-whisper==1.2.1"]) / "python",
        bench.folder / "turns.wav",
    )
    task = {"audio": audio, "threads": bench.threads}
    sides = {
        "Dragoman": partial(bench.drive, sys.executable, "dragoman", "transcribing", model=_MODEL, **task),
        "faster-whisper, int8": partial(
            bench.drive, python, "faster_whisper", "transcribing", model=_converted(bench), **task
        ),
    }
    for name, pauses in (("Speakers in turn", True), ("With no pauses", False)):
        recording = Turns.read(bench.turns, pauses=pauses)
        soundfile.write(audio, recording.samples, SAMPLE_RATE)
        found = bench.in_turn(sides)
        scores = [[recording.scores(each["words"]) for each in side] for side in found.values()]
        for key, title in _MEASURES.items():
            ours, theirs = (summary([each[key] for each in side]) for side in scores)
            print(f"| {name}: {title} | {[*sides][1]} | {ours} | {theirs} | |")
        compare(f"{name}: seconds", [*sides][1], *found.values(), "seconds", less_is_better=True)
