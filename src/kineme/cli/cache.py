"""The commands `kineme cache` and `kineme cache clear`."""

from pathlib import Path

import typer

from kineme.cli.console import print_json, print_stdout
from kineme.cli.options import AsJson
from kineme.errors import InputError

app = typer.Typer(rich_markup_mode=None)

_MIB = 2**20


@app.callback(invoke_without_command=True)
def show_cache(context: typer.Context, as_json: AsJson = False) -> None:
    """Show the cache's location and size. KINEME_CACHE names a directory, or is off."""
    if context.invoked_subcommand:
        return
    from kineme.runtime.cache import MAX_CACHE_BYTES, MAX_VIDEO_CACHE_BYTES, get_cache_directory

    directory, max_bytes = get_cache_directory(), MAX_CACHE_BYTES + MAX_VIDEO_CACHE_BYTES
    clip_sizes, video_sizes = _list_entry_sizes(directory) if directory else ([], [])
    byte_count = sum(clip_sizes) + sum(video_sizes)
    if as_json:
        print_json(
            {
                "folder": str(directory) if directory else None,
                "clips": len(clip_sizes),
                "videos": len(video_sizes),
                "bytes": byte_count,
                "most_bytes": max_bytes,
            }
        )
    elif directory:
        usage = f"{byte_count / _MIB:.1f} of at most {max_bytes / _MIB:.0f} MiB"
        print_stdout(f"{directory}: {_format_counts(clip_sizes, video_sizes)} in {usage}.")
    else:
        print_stdout("The cache is off.")


@app.command("clear")
def clear_cache() -> None:
    """Remove all entries of the cache."""
    from kineme.runtime.cache import CACHE_ENVIRONMENT_VARIABLE, DiskCache, get_cache_directory

    directory = get_cache_directory()
    if directory is None:
        remedy = f"Unset {CACHE_ENVIRONMENT_VARIABLE}, or set it to the directory to clear."
        raise InputError("the cache is off", remedy)
    counts_text = _format_counts(*_list_entry_sizes(directory))
    try:
        DiskCache(directory).clear()
        DiskCache(directory, holds_videos=True).clear()
    except OSError as error:
        cause = f"cannot be cleared ({error.strerror})"
        raise InputError(cause, "Check its permissions.", directory) from error
    print_stdout(f"{directory}: removed {counts_text}.")


def _list_entry_sizes(directory: Path) -> tuple[list[int], list[int]]:
    """Return the bytes of each clip's entry, and of each whole video's."""
    from kineme.runtime.cache import DiskCache

    video_cache = DiskCache(directory, holds_videos=True)
    return DiskCache(directory).list_entry_sizes(), video_cache.list_entry_sizes()


def _format_counts(clip_sizes: list[int], video_sizes: list[int]) -> str:
    videos_text = f" and {len(video_sizes)} results on whole videos" if video_sizes else ""
    return f"{len(clip_sizes)} clips{videos_text}"
