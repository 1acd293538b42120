"""Assembly and lifetime of the server."""

import socket
import threading
import webbrowser
from collections.abc import Callable
from os import PathLike
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect

from kineme.app.jobs import JobQueue
from kineme.app.routes import HttpEndpoints
from kineme.app.security import LOOPBACK_ADDRESS, AccessGuard
from kineme.app.sockets import SocketEndpoints
from kineme.errors import InputError
from kineme.workflows.project.layout import open_project
from kineme.workflows.project.uploads import recover_pending_files

DEFAULT_PORT = 8642
"""Tried first, because a browser remembers its camera permission per port."""
_MAX_SOCKET_MESSAGE_BYTES = 2**22
_SHUTDOWN_TIMEOUT_S = 3


def serve_project(
    directory: str | PathLike[str],
    *,
    port: int | None = None,
    open_browser: bool = True,
    on_ready: Callable[[str], None] = print,
    stop_event: threading.Event | None = None,
) -> None:
    """Serve a project directory on the loopback interface, until interrupted.

    Parameters
    ----------
    directory
        The project. It is created if it does not exist.
    port
        The port. By default, `DEFAULT_PORT` if that is free, and otherwise any free one.
    open_browser
        Whether to open the page in the default browser.
    on_ready
        Called with the page's address, which holds the access token.
    stop_event
        Stops the server once it is set.

    Raises
    ------
    InputError
        If `port` is in use, or `directory` cannot be written or is already being served.
    """
    with open_project(Path(directory)) as project, _create_listener(port) as listener:
        jobs = JobQueue(project.describe_error)
        http = HttpEndpoints(project, jobs)
        error_types = (InputError, OSError, ClientDisconnect, Exception)
        app = Starlette(
            routes=[*http.build_routes(), *SocketEndpoints(project, jobs).build_routes()],
            exception_handlers=dict.fromkeys(error_types, http.build_error_response),
        )
        guard = AccessGuard(app, listener.getsockname()[1])
        config = uvicorn.Config(
            guard,
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,  # Every path holds the token.
            proxy_headers=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
            ws_max_size=_MAX_SOCKET_MESSAGE_BYTES,
            ws_per_message_deflate=False,
        )
        server = uvicorn.Server(config)
        if stop_event is not None:
            threading.Thread(target=_stop_when_set, args=(server, stop_event), daemon=True).start()
        try:
            for pending in recover_pending_files(project):
                jobs.submit(pending.build_job())
            on_ready(guard.url)
            if open_browser:
                arguments = (guard.launch_url,)
                threading.Thread(target=webbrowser.open, args=arguments, daemon=True).start()
            server.run([listener])
        finally:
            jobs.close()


def _create_listener(port: int | None) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK_ADDRESS, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _create_listener(0)
        cause = f"port {port} cannot be used ({error.strerror})"
        raise InputError(cause, "Choose another with `port=`.") from error


def _stop_when_set(server: uvicorn.Server, stop_event: threading.Event) -> None:
    stop_event.wait()
    server.should_exit = True
