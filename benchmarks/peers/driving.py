"""What the drivers share. It imports no toolkit."""

import json
import sys
import time
from pathlib import Path

_WARM_UP_LINES = 32


def answer(*measures):
    """Call the function that the command line names, and print its result for `Bench.drive`."""
    measure = {each.__name__: each for each in measures}[sys.argv[1]]
    print("RESULT", json.dumps(measure(**json.loads(sys.argv[2]))), flush=True)


def time_translation(translate, source, count):
    """`translate` takes raw lines to raw lines. Loading the model is not timed."""
    lines = Path(source).read_text("utf-8").splitlines()[:count]
    translate(lines[:_WARM_UP_LINES])
    start = time.perf_counter()
    texts = translate(lines)
    return {"rate": len(lines) / (time.perf_counter() - start), "texts": texts}


def manifest_rows(manifest):
    """Each recording's path and transcript."""
    header, *rows = (line.split("\t") for line in Path(manifest).read_text("utf-8").splitlines())
    return [(Path(manifest).parent / row[header.index("audio")], row[header.index("text")]) for row in rows]


def equal_clips(manifest, count, seconds):
    """The recordings, joined and cut up again, so that a search gives every clip the same length."""
    import numpy as np
    import soundfile

    joined = np.concatenate([soundfile.read(path, dtype="float32")[0] for path, _ in manifest_rows(manifest)])
    return joined[: count * round(16_000 * seconds)].reshape(count, -1)
