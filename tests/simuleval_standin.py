"""As much of SimulEval 1.1.4 as the agents touch. It pins old packages, so it cannot be installed here."""

import importlib
import sys
from argparse import ArgumentParser
from dataclasses import dataclass
from types import SimpleNamespace

import pytest


class Action:
    pass


class ReadAction(Action):
    pass


@dataclass
class WriteAction(Action):
    content: str
    finished: bool


class AgentStates:
    def __init__(self):
        self.reset()

    def reset(self):
        self.source, self.source_finished, self.source_sample_rate = [], False, 0


class GenericAgent:
    source_type = target_type = None

    def __init__(self, args):
        assert self.source_type and self.target_type
        self.args, self.states = args, AgentStates()
        self.reset()

    def reset(self):
        self.states.reset()


def import_agents():
    names = {each.__name__: each for each in (Action, ReadAction, WriteAction, GenericAgent)}
    with pytest.MonkeyPatch.context() as patch:
        for module in ("simuleval", "simuleval.agents", "simuleval.agents.actions"):
            patch.setitem(sys.modules, module, SimpleNamespace(**names))
        return importlib.import_module("dragoman.agents")


def parser_of(agent_class):
    parser = ArgumentParser()
    parser.add_argument("--device", default="cpu")
    agent_class.add_args(parser)
    return parser


def build(agent_class, *arguments):
    return agent_class(parser_of(agent_class).parse_args(map(str, arguments)))


def simulate(agent, source, segment_size=1, sample_rate=0):
    """Feed words or samples as the evaluator does. Returns the text, and the delay of each word."""
    words, delays = [], []
    # An empty source is one empty segment.
    for start in range(0, max(1, len(source)), segment_size):
        read = min(start + segment_size, len(source))
        agent.states.source += source[start:read]
        agent.states.source_finished = read == len(source)
        agent.states.source_sample_rate = sample_rate if source else 0
        action = agent.policy()
        assert isinstance(action, Action)
        is_write = isinstance(action, WriteAction)
        assert (is_write and action.finished) == agent.states.source_finished
        if is_write:
            words += action.content.split()
            delays += [read] * len(action.content.split())
    agent.reset()
    return " ".join(words), delays
