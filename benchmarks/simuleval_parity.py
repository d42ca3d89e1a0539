"""Runs the real SimulEval on our agents, and prints its figures beside those of `dragoman evaluate`.

    python benchmarks/simuleval_parity.py MODEL --source test.en --target test.de --wait-k 3
    python benchmarks/simuleval_parity.py MODEL --audio test.tsv --chunk-ms 320

SimulEval pins old packages, so it is installed in a temporary environment on top of this one.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import soundfile
from running import environment_with, output_of

from dragoman.audio.decoding import SAMPLE_RATE, read_audio
from dragoman.corpora.speech.manifests import read_utterances

LATENCIES = ["AL", "LAAL", "DAL", "AP"]
# SimulEval rounds to three places.
TOLERANCE = 0.001


def speech_lists(manifest, folder):
    """SimulEval takes a list of audio files, and a file of transcripts."""
    utterances = read_utterances([manifest], need_text=True)
    paths = [folder / f"{index}.wav" for index in range(len(utterances))]
    for path, each in zip(paths, utterances, strict=True):
        soundfile.write(path, read_audio(each.clip), SAMPLE_RATE, "FLOAT")
    (folder / "audio.txt").write_text("".join(f"{path}\n" for path in paths))
    (folder / "text.txt").write_text("".join(f"{each.text}\n" for each in utterances))
    return ["--source", folder / "audio.txt", "--target", folder / "text.txt"]


def compare(arguments, folder):
    if arguments.audio:
        agent, quality = "SpeechAgent", "WER"
        ours = ["--audio", arguments.audio, "--chunk-ms", arguments.chunk_ms]
        theirs = [*speech_lists(arguments.audio, folder), *ours[2:], "--source-segment-size", ours[3]]
    else:
        agent, quality = "TextAgent", "BLEU"
        ours = theirs = ["--source", arguments.source, "--target", arguments.target]
        ours += ["--wait-k", arguments.wait_k]
    expected = json.loads(output_of("evaluate", arguments.model, *ours, "--json"))
    commands = environment_with(folder / "environment", "simuleval==1.1.4", "editdistance")
    subprocess.run(
        [
            *(
                commands / "simuleval",
                "--agent-class",
                f"dragoman.agents.{agent}",
                "--model",
                arguments.model,
            ),
            *(*theirs, "--quality-metrics", quality, "--latency-metrics", *LATENCIES),
            *("--output", folder / "out", "--no-progress-bar"),
        ],
        stdout=sys.stderr,
        check=True,
    )
    with (folder / "out/scores.tsv").open() as file:
        (found,) = csv.DictReader(file, delimiter="\t")
    print("| | SimulEval | evaluate |\n|---|--:|--:|")
    pairs = {name: (float(found[name]), expected[name.lower()]) for name in (quality, *LATENCIES)}
    for name, (one, other) in pairs.items():
        print(f"| {name} | {one:.3f} | {other:.3f} |")
    return all(abs(one - other) <= TOLERANCE for one, other in pairs.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    for flag in ("--source", "--target", "--audio"):
        parser.add_argument(flag)
    parser.add_argument("--wait-k", default="3")
    parser.add_argument("--chunk-ms", default="320")
    with tempfile.TemporaryDirectory() as scratch:
        if not compare(parser.parse_args(), Path(scratch)):
            sys.exit("The figures differ.")


if __name__ == "__main__":
    main()
