import logging
from contextlib import ExitStack

import pytest
from serve.running import serving
from serve.standins import Shouter

import dragoman


@pytest.fixture(scope="package")
def translator(interpreter):
    return dragoman.load(interpreter)


@pytest.fixture(scope="package")
def recognizer(listener):
    return dragoman.load(listener)


@pytest.fixture(scope="module")
def client(translator, recognizer):
    """Of a server with both real models."""
    with serving(("runs/en-de", translator), ("/srv/tones/model", recognizer)) as running:
        yield running


@pytest.fixture
def serve():
    """Start a server for this test alone."""
    with ExitStack() as stack:
        yield lambda *models, **options: stack.enter_context(serving(*models, **options))


@pytest.fixture
def shouter(serve):
    model = Shouter()
    yield model
    model.free.set()


@pytest.fixture(autouse=True)
def faults(monkeypatch):
    """Any error that a server logs fails the test, unless the test takes it from this list."""
    found, handle = [], logging.Logger.handle

    def note(logger, record):
        if record.levelno >= logging.ERROR:
            found.append(record)
        handle(logger, record)

    # Uvicorn replaces its loggers' handlers at every start.
    monkeypatch.setattr(logging.Logger, "handle", note)
    monkeypatch.setenv("no_proxy", "*")
    yield found
    assert not [record.getMessage() for record in found]
