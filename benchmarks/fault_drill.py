"""Runs each kind of training failure with the guard on and off, and prints a Markdown table.

    python benchmarks/fault_drill.py --source train.en --target train.de

Every fault is made of weights, data or settings, and goes through the `dragoman` command.
"""

import argparse
import json
import random
import resource
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from safetensors.torch import load_file, save_file

from dragoman.corpora.text.pairs import ParallelText
from dragoman.folder.files import WEIGHTS
from dragoman.folder.model import read_description
from dragoman.folder.weights import read_notes

# Very small, because fp16 products are slow on a CPU.
MODEL = {
    "model.dim": 32,
    "model.heads": 2,
    "model.ffn_dim": 64,
    "model.encoder_layers": 2,
    "model.decoder_layers": 1,
    "model.positions": "tupe",
    "model.decoder_positions": "sinusoidal",
    "model.qk_norm": False,
    "model.attention": "plain",
    "model.tie_embeddings": "output",
    "tokenizer.size": 1000,
}
RUN = {"precision": "fp32", "batch.tokens": 512, "model.dropout": 0, "validation.every_steps": 100}
POST_NORM_ADAM = MODEL | {"model.norm": "post", "optimizer.name": "adamw"}
DEV_PAIRS = 100
BAD_LINE = 40


@dataclass(frozen=True)
class Fault:
    settings: dict
    healthy: dict  # the changes that make the same run free of the fault
    memory: int | None = None


@dataclass(frozen=True)
class Outcome:
    run: Path
    status: int
    messages: str

    @property
    def dev_loss(self):
        return read_notes(self.run / "model" / WEIGHTS).get("dev", {}).get("loss")

    @property
    def incidents(self):
        return [json.loads(line) for line in (self.run / "incidents.jsonl").read_text().splitlines()]


class Drill:
    def __init__(self, pairs, folder, steps, device="cpu"):
        self.folder, self.steps, self.device = folder, steps, device
        self.pairs = pairs[DEV_PAIRS:]
        self.data = {
            "data.pairs": self.write("train", self.pairs),
            "data.dev_pairs": self.write("dev", pairs[:DEV_PAIRS]),
        }

    def write(self, name, pairs):
        path = self.folder / f"{name}.jsonl"
        path.write_text(
            "".join(json.dumps({"source": source, "target": target}) + "\n" for source, target in pairs)
        )
        return path

    def train(self, name, settings, memory=None):
        settings = RUN | self.data | {"budget.steps": self.steps} | settings
        command = [sys.executable, "-m", "dragoman", "train", "--out", self.folder / name, "--threads", "1"]
        command += [
            "--device",
            self.device,
            *(f"--set={key}={value}" for key, value in settings.items() if value is not None),
        ]
        limit = memory and (lambda: resource.setrlimit(resource.RLIMIT_DATA, (memory, memory)))
        done = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)
        return Outcome(self.folder / name, done.returncode, done.stderr)

    @cached_property
    def trained(self):
        """A healthy model, for the faults that lie in weights."""
        outcome = self.train("trained", MODEL | {"budget.steps": 2 * self.steps})
        assert outcome.status == 0, outcome.messages
        return outcome.run / "model"

    def altered(self, name, change, model=None):
        folder = shutil.copytree(model or self.trained, self.folder / f"{name}-model")
        weights = load_file(folder / WEIGHTS)
        change(weights)
        save_file(weights, folder / WEIGHTS)
        return folder

    def gradient_overflow(self):
        """In fp16, a feed-forward block whose scale has moved from its second matrix to its first"""

        def rebalance(weights):
            weights["decoder.layers.0.feed_forward.expand.weight"] *= 1000
            weights["decoder.layers.0.feed_forward.output.weight"] /= 1000

        settings = {"init": self.altered("gradient", rebalance), "optimizer.lr": 1e-5, "precision": "fp16"}
        return Fault(settings, {"precision": "fp32"})

    def forward_overflow(self):
        """In fp16, a TUPE encoder with plain attention whose first layer's queries and keys have grown"""

        def grow(weights):
            weights["encoder.layers.0.self_attention.query_key_value.weight"][: 2 * MODEL["model.dim"]] *= 200

        return Fault({"init": self.altered("forward", grow), "precision": "fp16"}, {"precision": "fp32"})

    def pretrained_overflow(self):
        """In fp16, fine-tuning `google/flan-t5-small` as it is published"""
        # Without the guard, it takes 29 updates for the loss scale to collapse.
        settings = {
            "init": "google/flan-t5-small",
            "precision": "fp16",
            "budget.steps": 30,
            "batch.tokens": 24,
        }
        settings |= {"data.source_lang": "en", "data.target_lang": "de", "validation.max_examples": 30}
        return Fault(settings, {"precision": "fp32"})

    def bad_example(self):
        """One line holds a character whose embedding is damaged"""
        token = read_description(self.trained)[1].source.encode(["\a"])[0][-1]
        model = self.altered("example", lambda weights: weights["source_embedding.weight"][token].fill_(3e38))
        pairs = self.pairs[: 5 * self.steps]
        clean = self.write("few", pairs)
        pairs[BAD_LINE - 1] = (pairs[BAD_LINE - 1][0] + "\a", pairs[BAD_LINE - 1][1])
        return Fault({"init": model, "data.pairs": self.write("bad", pairs)}, {"data.pairs": clean})

    def spike(self):
        """One batch of the corpus is line noise"""
        noise = random.Random(0)
        garbage = [(source, "".join(noise.choices("~^{}|`", k=120))) for source, _ in self.pairs[:4]]
        pairs = self.pairs[: 10 * self.steps]
        # Sorting brings the long lines together.
        settings = {
            "init": self.trained,
            "data.pairs": self.write("noisy", pairs + garbage),
            "batch.sort": "global",
        }
        return Fault(settings, {"data.pairs": self.write("quiet", pairs)})

    def late_divergence(self):
        """In fp16, post-norm TUPE with AdamW warming up to a rate of 1"""
        settings = {
            "precision": "fp16",
            "optimizer.lr": 1,
            "schedule.name": "noam",
            "schedule.warmup_steps": self.steps // 2,
        }
        return Fault(POST_NORM_ADAM | settings, {"optimizer.lr": None})

    def nothing_learned(self):
        """Post-norm with AdamW at 0.1: the loss falls, but the source is ignored"""
        return Fault(
            POST_NORM_ADAM | {"optimizer.lr": 0.1, "budget.steps": 2 * self.steps}, {"optimizer.lr": None}
        )

    def wild_rate(self):
        """A rate of 1e10"""
        return Fault(MODEL | {"optimizer.lr": 1e10}, {"optimizer.lr": None})

    def out_of_memory(self):
        """Batches that need more than the 1.2 GB the process may have"""
        settings = {
            "model.ffn_dim": 8192,
            "batch.tokens": 16_384,
            "batch.micro_tokens": 65_536,
            "budget.steps": 3,
        }
        return Fault(
            MODEL | settings,
            {"batch.micro_tokens": 2048},
            memory=1200 * 2**20 if self.device == "cpu" else None,
        )


FAULTS = [
    "gradient_overflow",
    "forward_overflow",
    "pretrained_overflow",
    "bad_example",
    "spike",
    "late_divergence",
    "nothing_learned",
    "wild_rate",
    "out_of_memory",
]


def describe(outcome):
    result = f"{outcome.dev_loss:.4g}" if outcome.status == 0 else f"exit {outcome.status}"
    counts = Counter((incident["kind"], incident["where"]) for incident in outcome.incidents)
    found = [
        f"{count} `{kind}`" + (f" in `{where}`" if where else "") for (kind, where), count in counts.items()
    ]
    return result + (f" ({', '.join(found)})" if found else "")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--source", required=True)
    parser.add_argument("--target", required=True)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", choices=FAULTS, action="append")
    arguments = parser.parse_args()
    pairs = [pair[:2] for pair in ParallelText([arguments.source], [arguments.target])]

    print("| Fault | Without the fault | Guard off | Guard on |\n|---|--:|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        drill = Drill(pairs, Path(folder), arguments.steps, arguments.device)
        for name in arguments.only or FAULTS:
            make = getattr(drill, name)
            fault = make()
            variants = {"healthy": fault.healthy, "off": {"guard.enabled": False}, "on": {}}
            cells = [
                describe(drill.train(f"{name}-{key}", fault.settings | changes, fault.memory))
                for key, changes in variants.items()
            ]
            print(f"| {make.__doc__} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
