"""`dragoman demo`."""

import logging
import shlex
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import dragoman
from dragoman.cli import options as o
from dragoman.errors import InputError

_TRAINING_PAIRS, _DEV_PAIRS, _TEST_PAIRS, _SHOWN = 12_000, 100, 200, 6
_WAIT_K = 3
# In updates, not minutes, so that a slow or busy machine gets as good a model.
_STEPS = 400

log = logging.getLogger(__name__)


def demo(
    out: Annotated[
        Path | None, o.option("Keep the run and its data here. Default: discard them.", "RUN")
    ] = None,
    device: o.Device = None,
    threads: o.Threads = None,
) -> None:
    """Train on a generated English-German toy corpus for about a minute, and translate with the model."""
    with ExitStack() as stack:
        run_demo(out or Path(stack.enter_context(tempfile.TemporaryDirectory())), _STEPS, device, threads)
    if out:
        log.info("Try it: echo 'YOUR SENTENCE' | dragoman translate %s", shlex.quote(str(out)))


def run_demo(out: Path, steps: int, device: str | None = None, threads: int | None = None) -> None:
    from dragoman.corpora.text.toy import toy_corpus
    from dragoman.metrics.bleu import bleu

    log.info("The corpus is a toy, generated from a small grammar. It shows the workflow, not real quality.")
    pairs = toy_corpus(_TEST_PAIRS + _DEV_PAIRS + _TRAINING_PAIRS, seed=1)
    test, dev, training = pairs[:_TEST_PAIRS], pairs[_TEST_PAIRS:-_TRAINING_PAIRS], pairs[-_TRAINING_PAIRS:]
    files = {name: out / f"toy-{name}.tsv" for name in ("train", "dev", "test")}
    try:
        out.mkdir(parents=True, exist_ok=True)
        for file, part in zip(files.values(), (training, dev, test), strict=True):
            file.write_text(
                "".join(f"{source}\t{target}\n" for source, target in [("en", "de"), *part]), "utf-8"
            )
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", out) from None

    run = dragoman.train(
        pairs=files["train"],
        dev_pairs=files["dev"],
        out=out,
        steps=steps,
        streaming=True,
        # The live scores of so few sentences are noisy, and could favour an early checkpoint.
        settings={"validation.metric": "loss"},
        device=device,
        threads=threads,
    )
    model = dragoman.load(run, task="translation", device=device)
    sources, references = zip(*test, strict=True)
    outputs = [translation.text for translation in model.translate(sources)]
    print("\nSentences that the model has never seen:")
    for source, output, reference in zip(sources[:_SHOWN], outputs, references, strict=False):
        print(f"\n  {source}\n  {output}" + ("" if output == reference else f"\n  (should be: {reference})"))
    right = sum(output == reference for output, reference in zip(outputs, references, strict=True))
    score, _ = bleu(outputs, references, "13a")
    print(f"\n{right} of {len(test)} held-out sentences are exactly right (BLEU {score:.1f}).")
    print("This corpus is a toy: real text is much harder. The README shows how to train on yours.")
    _show_live(model, max(sources[:_SHOWN], key=len))


def _show_live(model: "dragoman.Translator", sentence: str) -> None:
    print(f"\nThe same model works live, here {_WAIT_K} words behind the source:\n")
    stream, words = model.stream(_WAIT_K, tentative=False), sentence.split()
    width, written = max(map(len, words)), ""
    for word in words:
        written += stream.push(word + " ").committed
        print(f"  {word:{width}}  {written}".rstrip())
    print(f"  {'':{width}}  {written}{stream.finish().committed}")
