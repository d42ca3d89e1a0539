"""Streams an hour of speech on one thread, and prints the time of a chunk and the memory as it goes.

python benchmarks/long_stream.py MODEL test.tsv

The recordings are joined and repeated, so each row covers about the same speech.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np

import dragoman
from dragoman.audio.decoding import SAMPLE_RATE, read_audio
from dragoman.corpora.speech.manifests import read_utterances
from dragoman.metrics.wer import word_errors


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("manifest")
    parser.add_argument("--chunk-ms", type=int, default=320)
    parser.add_argument("--minutes", type=float, default=60)
    arguments = parser.parse_args()

    utterances = read_utterances([arguments.manifest], need_text=True)
    samples = np.concatenate([read_audio(each.clip) for each in utterances])
    chunks = np.array_split(samples, range(0, len(samples), arguments.chunk_ms * SAMPLE_RATE // 1000)[1:])
    reference = " ".join(each.text for each in utterances)
    stream = dragoman.load(arguments.model, device="cpu", threads=1).stream(arguments.chunk_ms)
    print("| Minutes | Median chunk, ms | 99th percentile | Times real time | Memory, MB | WER |")
    print("|--:|--:|--:|--:|--:|--:|")
    while stream.seconds < 60 * arguments.minutes:
        seconds, text = [], ""
        for chunk in chunks:
            start = time.perf_counter()
            text += stream.push(chunk).committed
            seconds.append(time.perf_counter() - start)
        median, slow = 1000 * np.percentile(seconds, [50, 99])
        print(
            f"| {stream.seconds / 60:.0f} | {median:.1f} | {slow:.0f} "
            f"| {len(samples) / SAMPLE_RATE / sum(seconds):.0f} | {resident_megabytes():.0f} "
            f"| {word_errors([text], [reference]).rate:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
