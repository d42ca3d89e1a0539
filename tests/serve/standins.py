"""Models with only the surface that the server may rely on. This file does not import torch."""

import threading
from types import SimpleNamespace

from dragoman import InputError

PATIENCE = 20


class Shouter:
    """Translates into capitals, and has no stream. It keeps a record of its batches, and can be held up."""

    task = "translation"

    def __init__(self, directions=(("en", "de"),), mark=""):
        self.directions, self.mark = directions, mark
        self.batches, self.languages = [], []
        self.free = threading.Event()
        self.free.set()

    def translate(self, texts, source_lang=None, target_lang=None, n_best=None, glossary=None):
        self.batches.append(list(texts))
        self.languages.append((source_lang, target_lang))
        assert self.free.wait(PATIENCE)
        if "refuse" in texts:
            raise InputError("this text is refused", "/secret/model")
        if "crash" in texts:
            raise RuntimeError("a secret fault")
        return [
            SimpleNamespace(text=self.mark + text.upper(), alternatives=(), warnings=[]) for text in texts
        ]

    def stream(self, *arguments, **options):
        raise InputError("this model cannot stream")


class WithoutStream:
    """A real model, as an export of it might be."""

    def __init__(self, model, **changes):
        names = ["task", "directions", "translate", "source_lang", "target_lang", "sample_rate", "transcribe"]
        vars(self).update({name: getattr(model, name) for name in names if hasattr(model, name)} | changes)

    def stream(self, *arguments, **options):
        raise InputError("this model cannot stream")
