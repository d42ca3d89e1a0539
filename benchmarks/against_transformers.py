"""Translates a file with a T5 model, in turn here and in `transformers`, and prints sentences a second.

    python benchmarks/against_transformers.py google-t5/t5-small test.en test.de

Both use beam 5 and the same threads. `transformers` gets its input sorted by length, and its best batch size.
"""

import argparse
import statistics
import time
from pathlib import Path

import sacrebleu
import torch
import transformers

import dragoman

BEAM = 5
PREFIX = "translate English to German: "


def their_translator(name, batch_size):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)

    def translate(texts):
        order, found = sorted(range(len(texts)), key=lambda index: len(tokenizer.encode(texts[index]))), {}
        for start in range(0, len(order), batch_size):
            batch = order[start : start + batch_size]
            inputs = tokenizer([PREFIX + texts[index] for index in batch], return_tensors="pt", padding=True)
            with torch.inference_mode():
                ids = model.generate(**inputs, num_beams=BEAM, early_stopping=True, max_new_tokens=128)
            found |= zip(batch, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True)
        return [found[index] for index in range(len(texts))]

    return translate


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "source", "target"):
        parser.add_argument(name)
    parser.add_argument("--lines", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    texts, references = (
        Path(file).read_text("utf-8").splitlines()[: arguments.lines]
        for file in (arguments.source, arguments.target)
    )
    ours = dragoman.load(arguments.model, device="cpu")
    systems = {
        "Dragoman": lambda texts: [each.text for each in ours.translate(texts, target_lang="de", beam=BEAM)],
        **{f"transformers, batch {size}": their_translator(arguments.model, size) for size in (16, 32, 64)},
    }
    speeds, scores = {name: [] for name in systems}, {}
    for _ in range(arguments.rounds):
        for name, translate in systems.items():
            start = time.perf_counter()
            found = translate(texts)
            speeds[name].append(len(texts) / (time.perf_counter() - start))
            scores[name] = sacrebleu.corpus_bleu(found, [references]).score
    medians = {name: statistics.median(each) for name, each in speeds.items()}
    print("| System | Sentences/s | Range | Ours is faster by | BLEU |\n|---|--:|--:|--:|--:|")
    for name, each in speeds.items():
        ratio = medians["Dragoman"] / medians[name]
        spread = f"{min(each):.1f}–{max(each):.1f}"
        print(f"| {name} | {medians[name]:.1f} | {spread} | {ratio:.2f} | {scores[name]:.2f} |")


if __name__ == "__main__":
    main()
