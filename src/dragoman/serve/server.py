"""Listening on a port, and stopping without losing work."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import os
import signal
import socket
from types import FrameType

import uvicorn

from dragoman.errors import InputError
from dragoman.serve import limits
from dragoman.serve.app import create_app
from dragoman.serve.service import Service

log = logging.getLogger(__name__)


def reserve_port(host: str, port: int) -> socket.socket:
    """Bound, but not yet listening."""
    if not 0 <= port <= 65_535:
        raise InputError(f"--port must be from 0 to 65535, not {port}")
    listener = None
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
        # `localhost` may name both, and more clients try IPv4.
        family, kind, protocol, _, address = min(addresses, key=lambda each: each[0] != socket.AF_INET)
        listener = socket.socket(family, kind, protocol)
        # Windows takes this option to mean that two servers may share a port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name != "nt")
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        if listener:
            listener.close()
        raise InputError(
            f"cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}"
        ) from None
    return listener


class Server(uvicorn.Server):
    def __init__(self, service: Service):
        self._service = service
        config = uvicorn.Config(
            create_app(service),
            log_level="error",
            access_log=False,  # A query can hold a key, or private text.
            server_header=False,
            limit_concurrency=limits.CONNECTIONS + 1,
            ws_max_size=limits.MESSAGE_BYTES,
            ws_per_message_deflate=False,
            # A pong can be stuck behind queued audio. Silence is what shows that a client has gone.
            ws_ping_timeout=None,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        assert sockets
        host, port = sockets[0].getsockname()[:2]
        try:
            await super().startup(sockets)
        except OSError as error:  # Another server took the port while the models loaded.
            await self.lifespan.shutdown()
            raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
        if not self._service.api_key and not ipaddress.ip_address(host).is_loopback:
            log.warning("Anyone who can reach this machine can use the server; see --api-key.")
        names = ", ".join(self._service.catalog.models)
        log.info("Serving %s at http://%s:%d", names, f"[{host}]" if ":" in host else host, port)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """The first signal lets the work in hand finish, and the exit is clean. Ctrl-C then stops at once."""
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.stopping.set()
        log.info("Finishing the work in hand.")
        # Uvicorn waits for requests, but would cut streams off before their last words.
        while self._service.streams.taken:
            await asyncio.sleep(0.02)
        await super().shutdown(sockets)
        self._service.close()
