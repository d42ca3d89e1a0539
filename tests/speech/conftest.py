import pytest
from audio_helpers import SMALL_SPEECH_RUN, sentences, write_speech
from helpers import SMALL_RUN

import dragoman


@pytest.fixture(scope="session")
def unseen(tmp_path_factory):
    return write_speech(tmp_path_factory.mktemp("speech") / "test.tsv", sentences(20, seed=1))


@pytest.fixture
def train_speech(tmp_path, manifest):
    def run(name="run", settings=None, **options):
        options = {"audio": manifest, "steps": 12} | options
        return dragoman.train(out=tmp_path / name, settings=SMALL_SPEECH_RUN | (settings or {}), **options)

    return run


@pytest.fixture(scope="session")
def language_model(tmp_path_factory, recogniser):
    """With the recogniser's tokenizer. It has seen the word "dc" only."""
    folder = tmp_path_factory.mktemp("lm")
    (folder / "text.txt").write_text("".join(f"{' '.join(['dc'] * (1 + line % 3))}\n" for line in range(90)))
    settings = SMALL_RUN | {
        "tokenizer.from": recogniser.path,
        "tokenizer.size": None,
        "model.encoder_layers": None,
    }
    settings |= {"validation.every_steps": 100, "checkpoint.every_steps": 100}
    text = folder / "text.txt"
    return dragoman.train(text=text, dev_text=text, out=folder / "run", steps=100, settings=settings)
