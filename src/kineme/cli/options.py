"""Options that several commands share."""

from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Force = Annotated[bool, typer.Option("--force", help="Replace output that already exists.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed of every random step.")]
Jobs = Annotated[
    int | None, typer.Option(min=1, help="Use at most this many cores. [default: all]")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Do the heavy work on this Dask cluster.")
]
