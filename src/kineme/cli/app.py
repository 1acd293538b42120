"""`kineme app`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from kineme.cli.console import print_stderr, print_stdout


def run_app(
    directory: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="The project. It is created if need be.")
    ] = Path("kineme-project"),
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Listen on this port. [default: a free one]"),
    ] = None,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the page's address.")
    ] = False,
) -> None:
    """Record, train, count, measure and analyse in your browser. Nothing is uploaded."""
    from kineme.app.server import serve_project

    def print_address(url: str) -> None:
        print_stderr(f"Serving {directory} on this computer only. Press Ctrl-C to stop.")
        print_stdout(url)

    with suppress(KeyboardInterrupt):
        serve_project(directory, port=port, open_browser=not no_browser, on_ready=print_address)
