import pytest
from audio_helpers import SMALL_SPEECH_RUN, sentences, write_speech
from helpers import SMALL_RUN, write_pairs

import dragoman

RARELY = {"validation.every_steps": 1000, "checkpoint.every_steps": 1000, "log.every_steps": 100}


@pytest.fixture(scope="session")
def interpreter(tmp_path_factory, toy):
    """A streaming run that has learned much of the toy grammar. `toy[2000:]` is unseen."""
    folder = tmp_path_factory.mktemp("interpreter")
    settings = SMALL_RUN | RARELY | {"model.dim": 48, "model.ffn_dim": 96, "model.dropout": 0}
    settings |= {"tokenizer.size": 700, "batch.tokens": 400}
    pairs = write_pairs(folder / "pairs.tsv", toy[:2000])
    return dragoman.train(pairs=pairs, out=folder / "run", steps=400, streaming=True, settings=settings)


@pytest.fixture(scope="session")
def listener(tmp_path_factory):
    """A streaming run that has learned the language of tones."""
    folder = tmp_path_factory.mktemp("listener")
    manifest = write_speech(folder / "train.tsv", sentences(120, seed=0), pause=1.0)
    settings = SMALL_SPEECH_RUN | RARELY | {"model.dropout": 0, "augment.speeds": 1, "augment.time_masks": 0}
    settings |= {"batch.seconds": 12}
    return dragoman.train(audio=manifest, out=folder / "run", steps=400, streaming=True, settings=settings)
