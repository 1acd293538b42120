"""The `kineme` command."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from kineme.cli import (
    cache,
    counting,
    demo,
    inspection,
    live,
    measurement,
    modules,
    networks,
    recognition,
    synergies,
)
from kineme.cli.app import run_app
from kineme.cli.console import print_stderr, print_stdout
from kineme.cli.outputs import protect_outputs
from kineme.errors import InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("demo")(demo.demo)
app.command("inspect")(inspection.inspect)
app.command("train")(recognition.train)
app.command("predict")(recognition.predict)
app.command("evaluate")(recognition.evaluate)
app.command("watch")(live.watch)
app.command("record")(counting.record)
app.command("count")(counting.count)
app.command("measure")(measurement.measure)
app.command("progress")(measurement.progress)
app.command("app")(run_app)
app.add_typer(cache.app, name="cache")
app.add_typer(modules.app, name="modules")
app.add_typer(networks.app, name="networks")
app.add_typer(synergies.app, name="synergies")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print_stdout(f"kineme {version('kineme')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Movement analysis from little data."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with status 2 on invalid input.

    Parameters
    ----------
    arguments
        The words after `kineme`. By default, those of `sys.argv`.
    """
    # Garbage collection over the imported libraries, at start-up and again at exit, would take a
    # third of a short command's time.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may not fit its encoding.
    try:
        with protect_outputs():
            app(arguments, prog_name="kineme")
    except InputError as error:
        print_stderr(f"error: {error}")
        networks.print_offline_commands(error)
        raise SystemExit(2) from None
    except MemoryError:
        print_stderr("error: out of memory. Close other programs, or pass --jobs 1 or less input.")
        raise SystemExit(2) from None
    except OSError as error:
        source = error.filename or "standard output"
        print_stderr(
            f"error: {source}: {error.strerror or error}. Check the disk and its free space."
        )
        if error.filename is None:
            sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115  (its flush at exit would fail)
        raise SystemExit(2) from None
