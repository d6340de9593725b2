"""Serves ASGI apps on loopback from a thread, which is much quicker than starting a process for each."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from tests.support.serving import until


@contextmanager
def listening(app):
    """Give the address at which the app is served."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(app, log_config=None, log_level="critical", ws="none", timeout_graceful_shutdown=0)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
