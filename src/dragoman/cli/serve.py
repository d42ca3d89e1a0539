"""`dragoman serve`."""

import os
import re
from typing import Annotated

import typer

import dragoman
from dragoman.cli import options as o
from dragoman.errors import InputError
from dragoman.extras import import_extra

KEY_VARIABLE = "DRAGOMAN_API_KEY"


def serve(
    models: Annotated[
        list[str],
        typer.Argument(metavar="MODEL...", help="Translation and speech models.", show_default=False),
    ],
    host: Annotated[str, o.option("Default: 127.0.0.1, for this machine only.", "H")] = "127.0.0.1",
    port: Annotated[int, o.option("Default: 8000. With 0, any that is free.", "P")] = 8000,
    api_key: Annotated[str | None, o.option(f"Require this key. Default: ${KEY_VARIABLE}.", "KEY")] = None,
    device: o.Device = None,
    threads: o.Threads = None,
) -> None:
    """Serve models to LibreTranslate and OpenAI clients, and on a live web page."""
    key = os.environ.get(KEY_VARIABLE) if api_key is None else api_key
    # An empty key is mostly a variable that was never set, and must not leave the server open.
    if key is not None and not re.fullmatch("[!-~]+", key):
        raise InputError(f"the key from --api-key or {KEY_VARIABLE} must be ASCII, not empty, with no spaces")
    for package in ("fastapi", "python_multipart", "uvicorn", "websockets"):
        import_extra(package, "dragoman serve")
    from dragoman.serve.server import Server, reserve_port
    from dragoman.serve.service import Service

    # A port in use should not wait for the models to load.
    with reserve_port(host, port) as listener:
        loaded = [(model, dragoman.load(model, device=device, threads=threads)) for model in models]
        Server(Service(loaded, key)).run([listener])
