import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from serve.running import Client, until
from serve.standins import PATIENCE

import dragoman

# The real command, with a model that needs no torch and that waits for a line of input when asked to.
COMMAND = """
import sys, dragoman
from serve.standins import Shouter
from dragoman.cli.main import main

class Patient(Shouter):
    def translate(self, texts, **options):
        if "wait" in texts:
            input()
        return super().translate(texts, **options)

assert "fastapi" not in sys.modules
sys.modules["torch"] = None
dragoman.load = lambda model, **options: Patient()
main(["serve", "some/name", "--port", "0"])
"""


def test_sigterm_finishes_requests_and_streams():
    paths = os.pathsep.join(str(Path(each).parents[1]) for each in (__file__, dragoman.__file__))
    environment = os.environ | {"DRAGOMAN_API_KEY": "sesame", "PYTHONPATH": paths}
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", COMMAND], env=environment, **pipes) as process:
        try:
            port = re.fullmatch(r"Serving name at http://127\.0\.0\.1:(\d+)\n", process.stderr.readline())[1]
            with Client(int(port)) as client, ThreadPoolExecutor(2) as clients:
                assert client.translate("a").status_code == 403
                answers = []
                for text in ("wait", "queued"):
                    answers.append(clients.submit(client.translate, text, api_key="sesame"))
                    until(lambda: client.in_hand() == len(answers))
                with client.live(input="text", target="de", api_key="sesame") as live:
                    assert live.push("last words")["committed"] == ""
                    process.send_signal(signal.SIGTERM)
                    assert (live.answer()["committed"], live.close_code()) == ("LAST WORDS", 1012)
                _, said = process.communicate("\n", PATIENCE)
                assert [each.result().json()["translatedText"] for each in answers] == ["WAIT", "QUEUED"]
            assert (process.returncode, said) == (0, "Finishing the work in hand.\n")
        finally:
            process.kill()


def test_a_stopping_server_takes_no_new_work(serve, shouter):
    client = serve(shouter)
    client.service.stopping.set()
    assert [client.translate("a").status_code, client.get("/health").status_code] == [503, 503]
    with client.live() as live:
        assert live.answer()["status"] == 503


def test_real_models_are_loaded(cli, monkeypatch, interpreter, listener):
    served = []
    monkeypatch.setattr("dragoman.serve.server.Server.run", lambda server, _: served.append(server._service))
    assert cli("serve", interpreter.path, listener.model, "--port", 0, "--device", "cpu").status == 0
    models = served[0].catalog.models
    assert {name: each.model.task for name, each in models.items()} == {
        "run": "translation",
        "run-2": "speech",
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--api-key", ""], "not empty"), (["--port", 70_000], "0 to 65535"), (["--port", 0], "nowhere")],
)
def test_bad_arguments(cli, arguments, message):
    result = cli("serve", "./nowhere", *arguments)
    assert result.status == 2
    assert message in result.err


def test_a_port_in_use_is_found_before_loading(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("serve", "./nowhere", "--port", taken.getsockname()[1])
    assert result.status == 2
    assert "cannot listen on 127.0.0.1" in result.err


def test_a_language_model_is_refused(cli, monkeypatch):
    monkeypatch.setattr(dragoman, "load", lambda model, **options: SimpleNamespace(task="language"))
    result = cli("serve", "lm", "--port", 0)
    assert result.status == 2
    assert "lm: this is a language model" in result.err


def test_the_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "the serve extra" in cli("serve", "./nowhere").err
