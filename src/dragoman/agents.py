"""Agents for SimulEval, which imports this module by name. `docs/live.md` shows the commands."""

from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np
from simuleval.agents import GenericAgent
from simuleval.agents.actions import Action, ReadAction, WriteAction

import dragoman
from dragoman.config.options import SearchOptions
from dragoman.inference.speech.stream import USUAL_CHUNK_MS
from dragoman.text.scripts import has_unspaced_script


class _Agent(GenericAgent):
    """SimulEval adds one segment to `states.source` before each call of `policy`."""

    target_type = "text"

    @staticmethod
    def add_args(parser: ArgumentParser) -> None:
        parser.add_argument("--model", required=True, help="A model or run folder.")
        parser.add_argument("--beam", type=int, help="For the end of a sentence. Default: the model's.")
        parser.add_argument("--wait-k", type=int, help="How many words a translation lags.")
        parser.add_argument("--source-lang", help="For a model that has several.")
        parser.add_argument("--target-lang", help="For a model that has several.")

    def reset(self) -> None:
        super().reset()
        self._stream: Any = None
        self._read = 0

    def policy(self) -> Action:
        self._stream = self._stream or self._start()
        arrived, self._read = self.states.source[self._read :], len(self.states.source)
        committed = self._stream.push(self._fragment(arrived)).committed
        if self.states.source_finished:
            return WriteAction(committed + self._stream.finish().committed, finished=True)
        return WriteAction(committed, finished=False) if committed else ReadAction()

    def _languages(self) -> SearchOptions:
        # A program that makes its own `args` may leave them out.
        return {
            "source_lang": vars(self.args).get("source_lang"),
            "target_lang": vars(self.args).get("target_lang"),
        }

    def _start(self) -> Any:
        raise NotImplementedError

    def _fragment(self, arrived: list[Any]) -> Any:
        raise NotImplementedError


class TextAgent(_Agent):
    source_type = "text"

    def __init__(self, args: Namespace):
        self._model = dragoman.load(args.model, task="translation", device=args.device)
        super().__init__(args)

    def _start(self) -> dragoman.TextStream:
        options = self._languages() | {"beam": self.args.beam}
        return self._model.stream(self.args.wait_k, tentative=False, **options)

    def _fragment(self, arrived: list[str]) -> str:
        # SimulEval needs spaces even between Chinese characters; the model does not expect them.
        return "".join(word if has_unspaced_script(word[-1:]) else word + " " for word in arrived)


class SpeechAgent(_Agent):
    source_type = "speech"

    def __init__(self, args: Namespace):
        self._model = dragoman.load(args.model, task="speech", device=args.device)
        self._translator = args.translator and dragoman.load(
            args.translator, task="translation", device=args.device
        )
        super().__init__(args)

    @staticmethod
    def add_args(parser: ArgumentParser) -> None:
        _Agent.add_args(parser)
        parser.add_argument("--chunk-ms", type=int, default=USUAL_CHUNK_MS, help="Audio heard at a time.")
        parser.add_argument("--translator", help="A model that translates what is heard.")

    def _start(self) -> dragoman.SpeechStream | dragoman.TranslatedSpeechStream:
        rate = self.states.source_sample_rate or self._model.sample_rate
        options = self._languages() | {"beam": self.args.beam}
        if self._translator:
            options["target_lang"] = None
        speech = self._model.stream(self.args.chunk_ms, rate, keep_up=False, **options)
        if not self._translator:
            return speech
        return speech.into(self._translator.stream(self.args.wait_k, tentative=False, **self._languages()))

    def _fragment(self, arrived: list[float]) -> Any:
        return np.array(arrived, np.float32)
