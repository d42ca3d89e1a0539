"""Measures a recogniser on a long recording whose utterances have times, and on hot words.

    python benchmarks/recordings.py turns MODEL turns.tsv
    python benchmarks/recordings.py live MODEL turns.tsv --minutes 10 --chunk-ms 640
    python benchmarks/recordings.py hot-words MODEL test.tsv OTHER_TEXT

Text is compared with its case and punctuation folded. Rare words are those that OTHER_TEXT has at most once.
"""

import argparse
import random
import statistics
import time
from collections import Counter
from itertools import accumulate, pairwise
from typing import NamedTuple

import jiwer
import numpy as np

import dragoman
from dragoman.audio.decoding import SAMPLE_RATE, Clip, read_audio
from dragoman.corpora.speech.manifests import read_utterances
from dragoman.metrics.wer import normalize, word_errors
from dragoman.text.lines import read_lines

DISTRACTORS = 1000


class Turns(NamedTuple):
    samples: np.ndarray
    texts: list[str]
    times: list[tuple[float, float]]

    @classmethod
    def read(cls, manifest, *, pauses=True):
        listed = read_utterances([str(manifest)], need_text=True)
        texts = [normalize(each.text) for each in listed]
        if pauses:
            return cls(read_audio(Clip(listed[0].clip.path)), texts, [each.clip[1:3] for each in listed])
        parts = [read_audio(each.clip) for each in listed]
        edges = accumulate((len(each) / SAMPLE_RATE for each in parts), initial=0)
        return cls(np.concatenate(parts), texts, list(pairwise(edges)))

    def scores(self, words):
        """`words` holds each one's text, start and end."""
        heard = [(part, start, end) for text, start, end in words for part in normalize(text).split()]
        reference, output = " ".join(self.texts), " ".join(each[0] for each in heard)
        errors, paired = word_errors([output], [reference]), pairs_of(reference, output)
        starts, ends = [], []
        for (first, stop), times in zip(self._word_ranges(), self.times, strict=True):
            if own := [heard[paired[index]] for index in range(first, stop) if index in paired]:
                starts.append(abs(own[0][1] - times[0]))
                ends.append(abs(own[-1][2] - times[1]))
        medians = {"start": statistics.median(starts), "end": statistics.median(ends)}
        return {"wer": errors.rate, "deletions": errors.deletions} | medians

    def _word_ranges(self):
        return pairwise(accumulate((len(each.split()) for each in self.texts), initial=0))


def pairs_of(reference, output):
    """For each word of the reference that is not deleted, its place in the output."""
    chunks = jiwer.process_words(reference, output).alignments[0]
    return {
        each.ref_start_idx + step: each.hyp_start_idx + step
        for each in chunks
        if each.type in ("equal", "substitute")
        for step in range(each.ref_end_idx - each.ref_start_idx)
    }


def turns(model, arguments):
    print("| Recording | WER | Deletions | Median error of a start | Of an end | Warnings | Seconds |")
    for name, pauses in (("As it is", True), ("With the pauses cut out", False)):
        recording, started = Turns.read(arguments.data, pauses=pauses), time.monotonic()
        (found,) = model.transcribe(recording.samples)
        scores = recording.scores((each.word, each.start, each.end) for each in found.words)
        cells = "{wer:.1f} | {deletions} | {start:.2f} | {end:.2f}".format(**scores)
        print(f"| {name} | {cells} | {len(found.warnings)} | {time.monotonic() - started:.0f} |", flush=True)
    texts = [normalize(each.text) for each in model.transcribe(arguments.data)]
    errors = word_errors(texts, recording.texts)
    print(f"| Each utterance apart | {errors.rate:.1f} | {errors.deletions} |")


def live(model, arguments):
    """Feeds the recording in real time, over and over. A word's true end is its end in the offline result."""
    recording = Turns.read(arguments.data)
    seconds, language = len(recording.samples) / SAMPLE_RATE, arguments.language
    repeats = max(1, round(60 * arguments.minutes / seconds))
    offline = model.transcribe(recording.samples, source_lang=language)[0].words
    ends = [
        (part, word.end + lap * seconds)
        for lap in range(repeats)
        for word in offline
        for part in normalize(word.word).split()
    ]
    samples, stream = (
        np.tile(recording.samples, repeats),
        model.stream(arguments.chunk_ms, source_lang=language),
    )
    started, sent, heard = time.monotonic(), 0, []
    while sent is not None:
        arrived = min(len(samples), int((time.monotonic() - started) * SAMPLE_RATE))
        block, sent = (None, None) if sent == len(samples) else (samples[sent:arrived], arrived)
        for update in stream.updates(block):
            heard += [
                (part, stream.seconds, time.monotonic() - started)
                for part in normalize(update.committed).split()
            ]
        time.sleep(0.005)
    output = " ".join(each[0] for each in heard)
    paired = pairs_of(" ".join(each[0] for each in ends), output)
    delays = np.array(
        [(ends[one][1], *(each - ends[one][1] for each in heard[other][1:])) for one, other in paired.items()]
    )
    print(f"WER {word_errors([output], [' '.join(recording.texts * repeats)]).rate:.1f}%")
    print("| Pass | Median delay without compute | With it | Its 90th percentile |")
    for lap in range(repeats):
        own = delays[delays[:, 0] // seconds == lap]
        without, with_compute = np.median(own[:, 1:], 0)
        print(f"| {lap + 1} | {without:.2f} | {with_compute:.2f} | {np.percentile(own[:, 2], 90):.2f} |")


def hot_words(model, arguments):
    references = [normalize(each.text) for each in read_utterances([arguments.data], need_text=True)]
    counts = Counter(
        word for line in read_lines(arguments.other) for word in normalize(line).split() if word.isalpha()
    )
    spoken = {word for text in references for word in text.split()}
    rare = {word for word in spoken if counts[word] <= 1 and word.isalpha()}
    others = sorted(word for word, count in counts.items() if count == 1 and word not in spoken)
    listed = sorted(rare) + random.Random(0).sample(others, min(DISTRACTORS, len(others)))
    print(f"{len(rare)} rare words among {len(listed)}")
    print("| Search | WER on the rare words | On the rest | Seconds |")
    for name, glossary in (("Plain", None), ("With the list", listed)):
        started = time.monotonic()
        outputs = [normalize(each.text) for each in model.transcribe(arguments.data, glossary=glossary)]
        rates = " | ".join(
            f"{each:.1f}" for each in listed_and_other_errors(references, outputs, set(listed))
        )
        print(f"| {name} | {rates} | {time.monotonic() - started:.0f} |", flush=True)


def listed_and_other_errors(references, outputs, listed):
    """As in Le et al. 2021: an insertion counts for the list if it is of a listed word."""
    found, errors = jiwer.process_words(references, outputs), Counter()
    for reference, output, chunks in zip(found.references, found.hypotheses, found.alignments, strict=True):
        for each in chunks:
            wrong = (
                output[each.hyp_start_idx : each.hyp_end_idx]
                if each.type == "insert"
                else reference[each.ref_start_idx : each.ref_end_idx]
            )
            errors.update(word in listed for word in wrong if each.type != "equal")
    totals = Counter(word in listed for reference in found.references for word in reference)
    return [100 * errors[each] / totals[each] for each in (True, False)]


def main():
    measures = {"turns": turns, "live": live, "hot-words": hot_words}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("other", nargs="?")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--chunk-ms", type=int, default=320)
    parser.add_argument("--language")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    measures[arguments.measure](dragoman.load(arguments.model, threads=arguments.threads), arguments)


if __name__ == "__main__":
    main()
