"""Measures alignment and speech translation on the Mboshi corpus, through the `dragoman` command.

python benchmarks/field.py manifests full_corpus_newsplit DATA
python benchmarks/field.py align MODEL DATA/test.tsv DATA/train.tsv
python benchmarks/field.py segments MODEL DATA/train.tsv FOLDER
python benchmarks/field.py bleu translations.txt DATA/test.tsv DATA/train.tsv DATA/dev.tsv
"""

import json
import random
import tempfile
from pathlib import Path

import numpy as np
import sacrebleu
import soundfile
import typer
from running import timed
from sacremoses import MosesDetokenizer

from dragoman.audio.decoding import SAMPLE_RATE, read_audio
from dragoman.corpora.speech.manifests import read_utterances
from dragoman.corpora.tables import tsv_line

HELD_OUT = 300
TOLERANCE_SECONDS = 0.2
# Speech is within so much of the loudest sound, for most of so many frames. A tap on the recorder is not.
SPEECH_DECIBELS, SUSTAINED = 20, 31

app = typer.Typer(help=__doc__, add_completion=False)


@app.command()
def manifests(corpus: Path, out: Path):
    """The corpus's `dev` is the test set. Its French is detokenised, as ESPnet does before it scores."""
    french = MosesDetokenizer("fr")

    def rows(part):
        for audio in sorted((corpus / part).resolve().glob("*.wav")):
            text, translation = (
                audio.with_suffix(each).read_text().split() for each in (".mb.cleaned", ".fr.cleaned.noPunct")
            )
            yield str(audio), " ".join(text), french.detokenize(translation)

    training = list(rows("train"))
    random.Random(1).shuffle(training)
    out.mkdir(exist_ok=True)
    for name, own in {"train": training[HELD_OUT:], "dev": training[:HELD_OUT], "test": rows("dev")}.items():
        (out / f"{name}.tsv").write_text("".join(map(tsv_line, [("audio", "text", "translation"), *own])))


def listed(*manifests, translated=False):
    return read_utterances(list(map(str, manifests)), need_text=True, translated=translated)


def join(utterances, path):
    """Returns where each one's speech starts and ends."""
    spans, hop = [], SAMPLE_RATE // 100
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
        for each in utterances:
            samples = read_audio(each.clip, SAMPLE_RATE, [])
            powers = np.pad(samples[: len(samples) // hop * hop].reshape(-1, hop).var(1), SUSTAINED // 2)
            powers = np.median(np.lib.stride_tricks.sliding_window_view(powers, SUSTAINED), 1)
            loud = np.flatnonzero(powers > powers.max() / 10 ** (SPEECH_DECIBELS / 10))
            spans.append(file.tell() / SAMPLE_RATE + loud[[0, -1]] / 100)
            file.write(samples)
    return spans


def aligned(model, audio, lines, output):
    (text := audio.with_name("lines.txt")).write_text("".join(f"{line}\n" for line in lines))
    cost = timed("align", model, audio, text, "-o", output, "--threads", "1")
    minutes = soundfile.info(audio).duration / 60
    print(f"{minutes:.0f} minutes in {cost.seconds:.0f} s and {cost.gigabytes:.2f} GB")
    return output


@app.command()
def align(model: str, manifest: Path, others: Path, repeats: int = 1):
    """A boundary is right if the line before it ends, and the line after it starts, near their pause."""
    utterances, chance = listed(manifest) * repeats, random.Random(1)
    lines = list(enumerate(each.text for each in utterances))
    changed = sorted(chance.sample(lines, len(lines) - len(lines) // 20))
    foreign = sorted({each.text for each in listed(others)} - {text for _, text in lines})
    for text in chance.choices(foreign, k=len(lines) // 20):
        changed.insert(chance.randrange(len(changed) + 1), (None, text))
    with tempfile.TemporaryDirectory() as folder:
        spans = join(utterances, audio := Path(folder) / "joined.wav")
        pauses = list(
            zip([0, *(end for _, end in spans)], [*(start for start, _ in spans), np.inf], strict=True)
        )

        def is_near(time, pause):
            return time is not None and pause[0] - TOLERANCE_SECONDS <= time <= pause[1] + TOLERANCE_SECONDS

        for name, own in {"As it is": lines, "Changed": changed}.items():
            file = aligned(model, audio, [text for _, text in own], Path(folder) / "out.jsonl")
            segments = list(zip((number for number, _ in own), map(json.loads, file.open()), strict=True))
            right, confidences = {}, {True: [], False: []}
            for number, each in segments:
                confidences[number is not None].append(each["confidence"] if each["words"] else np.nan)
                for side, time in enumerate((each["start"], each["end"]) if number is not None else ()):
                    right[number + side] = right.get(number + side, True) and is_near(
                        time, pauses[number + side]
                    )
            print(f"{name}: {100 * np.mean([*right.values()]):.1f}% of {len(right):,} boundaries are right")
            for is_spoken, values in confidences.items():
                lost, low = int(np.isnan(values).sum()), int((np.array(values) < 0.5).sum())
                kind = "spoken" if is_spoken else "foreign"
                print(f"  {len(values):,} {kind} lines: {lost} not found, {low} with a confidence under 0.5")


@app.command()
def segments(model: str, manifest: Path, out: Path):
    """Join the audio, and cut it again with `align`: `aligned.tsv`, to train on in place of the manifest."""
    out.mkdir(exist_ok=True)
    join(utterances := listed(manifest), out / "joined.wav")
    aligned(model, out / "joined.wav", [each.text for each in utterances], out / "aligned.tsv")


@app.command()
def bleu(translations: Path, manifest: Path, training: list[Path]):
    """Lower-cased and without punctuation, as the references are."""
    seen = {each.translation for each in listed(*training, translated=True)}
    references = [each.translation for each in listed(manifest, translated=True)]
    pairs = list(zip(translations.read_text().splitlines(), references, strict=True))
    for name, own in {
        "All": pairs,
        "Not in training": [each for each in pairs if each[1] not in seen],
    }.items():
        texts, wanted = [text for text, _ in own], [[reference for _, reference in own]]
        score, chrf = (
            sacrebleu.corpus_bleu(texts, wanted, lowercase=True),
            sacrebleu.corpus_chrf(texts, wanted),
        )
        print(f"{name}, {len(own)}: BLEU {score.score:.2f}, chrF {chrf.score:.2f}")


if __name__ == "__main__":
    app()
