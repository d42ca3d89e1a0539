"""Trains one model on two hosts, kills a worker partway, and compares the weights with an unbroken run's.

    sudo python benchmarks/two_hosts.py --source train.en --target train.de

The hosts are network namespaces on this machine, joined only to each other. It needs Linux and iproute2.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors.torch import load_file

ADDRESSES = ["10.99.0.1", "10.99.0.2"]
STEPS, KILLED_AT = 60, 30
SETTINGS = {
    "model.dropout": 0.1,
    "checkpoint.every_steps": 20,
    "log.every_steps": 1,
    "validation.max_examples": 50,
}
PATIENCE_SECONDS = 600


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


@contextmanager
def hosts():
    names = [f"dragoman-{os.getpid()}-{number}" for number in range(2)]
    try:
        for name in names:
            ip("netns", "add", name)
        ip("link", "add", "wire", "netns", names[0], "type", "veth", "peer", "wire", "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "wire")
            for link in ("lo", "wire"):
                ip("-n", name, "link", "set", link, "up")
        yield names
    finally:
        for name in names:
            pids = subprocess.run(["ip", "netns", "pids", name], capture_output=True).stdout.split()
            for pid in pids:
                os.kill(int(pid), signal.SIGKILL)
            subprocess.run(["ip", "netns", "delete", name])


def start_agent(name, number, data, out):
    command = ["ip", "netns", "exec", name, sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
    command += ["--nproc-per-node=1", "--max-restarts=3", "--rdzv-backend=c10d", "--rdzv-id=run"]
    command += [f"--rdzv-endpoint={ADDRESSES[0]}:29400", f"--rdzv-conf=is_host={int(number == 0)}"]
    command += [f"--local-addr={ADDRESSES[number]}", "-m", "dragoman", "train", *data, "--out", out]
    command += [
        f"--steps={STEPS}",
        "--threads=1",
        *(f"--set={key}={value}" for key, value in SETTINGS.items()),
    ]
    return subprocess.Popen(command, stdout=sys.stderr, env=os.environ | {"GLOO_SOCKET_IFNAME": "wire"})


def logged_steps(out):
    log = out / "metrics.jsonl"
    return [json.loads(line)["step"] for line in log.read_text().split("\n")[:-1]] if log.exists() else []


def train(data, out, kill):
    with hosts() as names:
        agents = [start_agent(name, number, data, out) for number, name in enumerate(names)]
        deadline = time.monotonic() + PATIENCE_SECONDS
        while kill and KILLED_AT not in logged_steps(out):
            assert time.monotonic() < deadline and all(agent.poll() is None for agent in agents)
            time.sleep(0.05)
        if kill:
            (worker,) = set(map(int, ip("netns", "pids", names[1]).split())) - {agents[1].pid}
            os.kill(worker, signal.SIGKILL)
        assert [agent.wait(PATIENCE_SECONDS) for agent in agents] == [0, 0]
    return load_file(out / f"checkpoints/step-{STEPS:07d}/model.safetensors")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--source", required=True)
    parser.add_argument("--target", required=True)
    arguments = parser.parse_args()
    data = ["--source", arguments.source, "--target", arguments.target]
    with tempfile.TemporaryDirectory() as folder:
        unbroken, broken = (train(data, Path(folder, str(kill)), kill) for kill in (False, True))
        repeated = len(logged_steps(Path(folder, "True"))) - STEPS
    same = all(torch.equal(unbroken[name], broken[name]) for name in unbroken)
    print(f"{repeated} updates were done again. The weights are {'the same' if same else 'different'}.")
    sys.exit(0 if same and repeated else 1)


if __name__ == "__main__":
    main()
