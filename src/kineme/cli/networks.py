"""The commands `kineme networks`, `kineme networks download` and `kineme networks install`."""

from pathlib import Path
from typing import Annotated

import typer

from kineme.cli.console import print_json, print_stderr, print_stdout, show_progress
from kineme.cli.options import AsJson
from kineme.errors import InputError

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def show_networks(context: typer.Context, as_json: AsJson = False) -> None:
    """Show whether the pose networks are installed. KINEME_NETWORKS names their directory."""
    if not context.invoked_subcommand:
        _print_status(as_json)


@app.command("download")
def download_networks(as_json: AsJson = False) -> None:
    """Download the networks (36 MB) now, unless they are installed."""
    from kineme.pose.networks import ensure_networks

    with show_progress() as progress:
        ensure_networks(progress)
    _print_status(as_json)


@app.command("install")
def install_from_file(
    file: Annotated[Path, typer.Argument(help="A wheel (.whl) of mediapipe 0.10.21.")],
    as_json: AsJson = False,
) -> None:
    """Install the networks from a file, on a computer that is offline."""
    from kineme.pose.networks import install_networks

    install_networks(file)
    _print_status(as_json)


def print_offline_commands(error: InputError) -> None:
    """Print the commands that install the networks offline, if `error` is a failed download."""
    from kineme.pose.networks import DOWNLOAD_ARGUMENTS, NetworkDownloadError

    if isinstance(error, NetworkDownloadError):
        print_stderr(f"There, run: pip {' '.join(DOWNLOAD_ARGUMENTS)}")
        print_stderr("Here, run: kineme networks install FILE")


def _print_status(as_json: bool) -> None:
    from kineme.pose.networks import NETWORKS, get_network_directory, read_installed_network

    directory = get_network_directory()
    networks = [
        {
            "file": network.file_name,
            "sha256": network.sha256,
            "installed": read_installed_network(name) is not None,
        }
        for name, network in NETWORKS.items()
    ]
    missing_files = [str(network["file"]) for network in networks if not network["installed"]]
    if as_json:
        print_json(
            {"directory": str(directory), "installed": not missing_files, "networks": networks}
        )
    elif missing_files:
        print_stdout(f"{directory}: missing or corrupt: {', '.join(missing_files)}.")
        print_stdout("They are downloaded on first use, or by `kineme networks download`.")
    else:
        print_stdout(f"{directory}: the pose networks are installed, and their SHA-256 is right.")
