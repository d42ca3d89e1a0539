"""Measures `dragoman serve` on loopback: throughput, a lone client's delay, answers, errors and memory.

    python benchmarks/serving.py MODEL INPUTS

INPUTS is a text file for a translator, or a TSV manifest with an `audio` column for a recogniser.
Memory and open files are read from /proc, so this needs Linux.
"""

import argparse
import csv
import http.client
import json
import os
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from queue import Empty, SimpleQueue
from statistics import median, quantiles
from typing import NamedTuple

from running import DRAGOMAN
from websockets.sync.client import connect

import dragoman

HOST = "127.0.0.1"


class Work(NamedTuple):
    """How one kind of model is called directly, over HTTP and live."""

    inputs: list[str]
    call: object
    path: str
    media_type: str
    body_of: object
    field: str
    live_messages: list


def work_for(model, file):
    if model.task == "translation":
        target = model.directions[0][1] or "und"
        lines = file.read_text("utf-8").splitlines()
        live = [{"type": "start", "input": "text", "target": target}, {"type": "text", "text": lines[0]}]

        def as_json(line):
            return json.dumps({"q": line, "target": target}).encode()

        messages = list(map(json.dumps, live))
        return Work(
            lines, model.translate, "/translate", "application/json", as_json, "translatedText", messages
        )
    with file.open(encoding="utf-8") as rows:
        paths = [str(file.parent / row["audio"]) for row in csv.DictReader(rows, delimiter="\t")]

    def as_form(path):
        head = b'--dragoman-part\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
        return head + Path(path).read_bytes() + b"\r\n--dragoman-part--\r\n"

    form = "multipart/form-data; boundary=dragoman-part"
    messages = [json.dumps({"type": "start", "input": "audio"}), bytes(32_000)]
    return Work(paths, model.transcribe, "/v1/audio/transcriptions", form, as_form, "text", messages)


def post(connection, work, body):
    """The status, and the text if there is one."""
    connection.request("POST", work.path, body, {"Content-Type": work.media_type})
    response = connection.getresponse()
    return response.status, json.loads(response.read()).get(work.field)


def run_clients(port, work, bodies, clients):
    """Each client sends its next request when the last is answered. Returns the answers, and their rate."""
    waiting, answers = SimpleQueue(), [None] * len(bodies)
    for entry in enumerate(bodies):
        waiting.put(entry)

    def client(_):
        with closing(http.client.HTTPConnection(HOST, port, timeout=120)) as connection:
            while True:
                try:
                    index, body = waiting.get_nowait()
                except Empty:
                    return
                answers[index] = post(connection, work, body)

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    return answers, len(bodies) / (time.perf_counter() - start)


def added_milliseconds(port, work, inputs):
    """Each input goes both ways in turn, so that a drift in the machine's speed affects both alike."""
    direct, added = [], []
    with closing(http.client.HTTPConnection(HOST, port, timeout=120)) as connection:
        for each in inputs:
            body, start = work.body_of(each), time.perf_counter()
            work.call([each])
            middle = time.perf_counter()
            post(connection, work, body)
            direct.append(1000 * (middle - start))
            added.append(1000 * (time.perf_counter() - middle) - direct[-1])
    return median(direct), median(added), quantiles(added, n=10)[-1]


def misbehave(port, work, body, times):
    """Requests that are malformed, cut short or abandoned, and dropped streams. Returns the statuses seen."""
    head = f"POST {work.path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: {work.media_type}\r\n"
    whole, statuses = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body, set()
    for _ in range(times):
        with closing(http.client.HTTPConnection(HOST, port, timeout=120)) as connection:
            statuses.add(post(connection, work, body[len(body) // 2 :])[0])
        for sent in (whole[:-10], whole):
            with socket.create_connection((HOST, port)) as abandoned:
                abandoned.sendall(sent)
        with connect(f"ws://{HOST}:{port}/live") as stream:
            start, push = work.live_messages
            stream.send(start)
            statuses.add(json.loads(stream.recv()).get("status", 101))
            stream.send(push)
            stream.socket.shutdown(socket.SHUT_RDWR)
    return sorted(statuses)


def footprint(process):
    resident = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return f"{resident / 2**20:.0f} MiB, {len(list(Path(f'/proc/{process.pid}/fd').iterdir()))} open files"


def measure(server, port, work, arguments):
    inputs = list(islice(cycle(work.inputs), arguments.requests))
    bodies = list(map(work.body_of, inputs))
    offline = [(200, each.text) for each in work.call(inputs)]

    def report(title, clients):
        answers, rate = run_clients(port, work, bodies, clients)
        same = sum(one == other for one, other in zip(answers, offline, strict=True))
        errors = sum(status != 200 for status, _ in answers)
        time.sleep(0.2)
        outcome = f"{same}/{len(bodies)} as offline, {errors} errors"
        print(f"{title}: {rate:.1f} requests/s, {outcome}; {footprint(server)}")
        return rate

    run_clients(port, work, bodies[:10], 1)
    direct, added, most = added_milliseconds(port, work, inputs[:200])
    print(f"Direct call: {direct:.1f} ms. Served: {added:+.1f} ms (medians); 90th percentile {most:+.1f} ms")
    alone = report("1 client", 1)
    rates = [report(f"{arguments.clients} clients", arguments.clients) for _ in range(arguments.rounds)]
    print(f"Median throughput is {median(rates) / alone:.2f} times one client's")
    for _ in range(3):
        statuses = misbehave(port, work, bodies[0], 50)
        time.sleep(1)
        print(f"200 bad or vanished clients: statuses {statuses}; {footprint(server)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("inputs", type=Path)
    parser.add_argument("--requests", type=int, default=500, help="in each round")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    work = work_for(dragoman.load(arguments.model, threads=arguments.threads), arguments.inputs)
    command = [*DRAGOMAN, "serve", arguments.model, "--port", "0", "--threads", str(arguments.threads)]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor(1) as reader,
    ):
        try:
            port = next(
                int(found[1]) for line in server.stderr if (found := re.match(r"Serving .*:(\d+)$", line))
            )
            logged = reader.submit(server.stderr.read)
            measure(server, port, work, arguments)
        finally:
            server.terminate()
    print(
        f"After SIGTERM: exit status {server.returncode}, {logged.result().count('Traceback')} faults logged"
    )


if __name__ == "__main__":
    main()
