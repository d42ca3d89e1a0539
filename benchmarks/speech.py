"""Trains a recogniser and a language model through the `dragoman` command, and prints their error rates.

    python benchmarks/speech.py DATA -- --minutes 15

DATA holds `train.tsv`, `dev.tsv` and `test.tsv`. The language model sees only the training transcripts.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from running import output_of, parse_arguments, parser_for, timed

from dragoman.audio.decoding import SAMPLE_RATE, read_audio
from dragoman.corpora.speech.manifests import read_utterances

SEARCHES = {"CTC greedy": ["--ctc-weight", "1", "--beam", "1"], "Joint search": []}
LANGUAGE_MODEL_EPOCHS = "10"
CHUNKS_MS = ("160", "320", "640")


def error_rates(run, data, *flags):
    scores = json.loads(output_of("evaluate", run, "--audio", data, "--json", *flags))
    return f"WER {scores['wer']:.2f}%, CER {scores['cer']:.2f}%"


def write_transcripts(manifest, path):
    path.write_text("".join(f"{each.text}\n" for each in read_utterances([str(manifest)], need_text=True)))
    return path


def write_joined(manifest, path, least_seconds=0):
    """All the audio in one file, repeated until it is long enough, with its transcript beside it."""
    utterances = read_utterances([str(manifest)], need_text=True)
    samples = np.concatenate([read_audio(each.clip) for each in utterances])
    repeats = 1 + least_seconds * SAMPLE_RATE // len(samples)
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
        for _ in range(repeats):
            file.write(samples)
    path.with_suffix(".txt").write_text(" ".join([each.text for each in utterances] * repeats))
    return repeats * len(samples) / SAMPLE_RATE


def write_quieter(manifest, folder, decibels):
    """In 16 bits, so that the faintest sounds are lost as they would be in a quiet recording."""
    folder.mkdir(exist_ok=True)
    rows = ["audio\ttext"]
    for index, each in enumerate(read_utterances([str(manifest)], need_text=True)):
        soundfile.write(folder / f"{index}.wav", read_audio(each.clip) / 10 ** (decibels / 20), SAMPLE_RATE)
        rows.append(f"{index}.wav\t{each.text}")
    (listed := folder / "manifest.tsv").write_text("\n".join(rows))
    return listed


def report(data, split, flags, folder):
    run, lm, scored = folder / "recogniser", folder / "language-model", data / f"{split}.tsv"
    cost = timed(
        "train", "--audio", data / "train.tsv", "--dev-audio", data / "dev.tsv", "--out", run, *flags
    )
    print(f"Training: {cost.seconds:.0f} s, {cost.gigabytes:.2f} GB", flush=True)
    text, dev_text = (
        write_transcripts(data / f"{name}.tsv", folder / f"{name}.txt") for name in ("train", "dev")
    )
    tokenizer = f"--set=tokenizer.from={run}"
    output_of(
        "train",
        "--text",
        text,
        "--dev-text",
        dev_text,
        "--out",
        lm,
        tokenizer,
        "--epochs",
        LANGUAGE_MODEL_EPOCHS,
    )
    for name, search in (SEARCHES | {"With the language model": ["--lm", lm]}).items():
        print(f"{name}: {error_rates(run, scored, *search)}", flush=True)

    alone, batched = (output_of("transcribe", run, scored, "--batch-size", size) for size in ("1", "16"))
    print(f"Batch sizes 1 and 16 give {'the same' if alone == batched else 'different'} transcripts")
    print(f"30 dB quieter: {error_rates(run, write_quieter(scored, folder / 'quieter', 30))}", flush=True)
    write_joined(scored, joined := folder / "joined.wav")
    print(f"Joined into one file: {error_rates(run, joined)}", flush=True)
    for chunk in CHUNKS_MS if "--streaming" in flags else ():
        apart, as_one = (error_rates(run, each, "--chunk-ms", chunk) for each in (scored, joined))
        print(f"Live in chunks of {chunk} ms: {apart}; joined: {as_one}", flush=True)
    seconds = write_joined(scored, folder / "hour.wav", 3600)
    cost = timed("transcribe", run, folder / "hour.wav", "-o", folder / "hour.srt")
    print(f"{seconds:.0f} s of audio in one file: {cost.seconds:.0f} s, {cost.gigabytes:.2f} GB")


def main():
    arguments, flags = parse_arguments(parser_for(__doc__))
    with tempfile.TemporaryDirectory() as scratch:
        report(arguments.data, arguments.split, flags, arguments.keep or Path(scratch))


if __name__ == "__main__":
    main()
