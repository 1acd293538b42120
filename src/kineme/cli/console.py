"""Console output. Results go to standard output; notes and progress go to standard error."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from kineme.progress import ProgressCallback, ignore_progress

_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_PARAMETER_REFERENCE = re.compile(r"`([a-z_]+)=([^`]*)`")
_OPTION_BY_PARAMETER = {
    "before_s": "--before",
    "box": "--locate",
    "channels": "--channel",
    "coordinates": "--coordinate",
    "delay_s": "--delay",
    "duration_s": "--duration",
    "event_names": "--event",
    "high_pass_hz": "--high-pass",
    "low_pass_hz": "--low-pass",
    "notch_hz": "--notch",
    "rate_hz": "--rate",
    "references": "--mvc",
    "window_s": "--window",
}
"""Options whose name is not simply the parameter's name with hyphens."""
_MESSAGE_KEYS = {"detail", "error", "note", "notes", "warnings"}
"""JSON keys whose values are messages, as opposed to data."""


def print_stdout(text: str) -> None:
    """Print a result, with control characters in `text` escaped."""
    # Flushing here lets a pipe that `head` has closed end the command quietly, not at exit.
    print(_escape_control_characters(text), flush=True)


def print_stderr(text: str) -> None:
    """Print a message, with parameters in `text` named as options."""
    print(_escape_control_characters(replace_parameter_names(text)), file=sys.stderr)


def print_notes(notes: Iterable[str]) -> None:
    """Print each of `notes` on a line of standard error."""
    for note in notes:
        print_stderr(f"note: {note}")


def print_json(value: object) -> None:
    """Print `value` as one line of strict JSON, with parameters in messages named as options."""
    print(json.dumps(_replace_in_messages(value), allow_nan=False), flush=True)


def replace_parameter_names(message: str) -> str:
    """Replace each Python parameter in a library `message` with its command-line option.

    Examples
    --------
    >>> replace_parameter_names("Pass `skip_bad=True`, `rate_hz=` or `preset='reach'`.")
    'Pass --skip-bad, --rate or --preset reach.'
    """

    def format_option(match: re.Match[str]) -> str:
        parameter, value = match[1], match[2].strip("'\"")
        option = _OPTION_BY_PARAMETER.get(parameter, "--" + parameter.replace("_", "-"))
        return option if value in ("", "True") else f"{option} {value}"

    return _PARAMETER_REFERENCE.sub(format_option, message)


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format left-aligned plain text that is never truncated or wrapped.

    Parameters
    ----------
    header
        The column titles.
    rows
        One value per column in each row, converted with `str`.
    """
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws a transient bar per stage, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    import rich.console
    import rich.progress

    bars = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(),
        console=rich.console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task_by_stage: dict[str, rich.progress.TaskID] = {}

    def update_bar(stage: str, done: int, total: int) -> None:
        if stage not in task_by_stage:
            task_by_stage[stage] = bars.add_task(stage)
        bars.update(task_by_stage[stage], completed=done, total=total)

    with bars:
        yield update_bar


def _replace_in_messages(value: object, is_message: bool = False) -> object:
    """Apply `replace_parameter_names` to the strings under `_MESSAGE_KEYS` of a JSON value."""
    if isinstance(value, dict):
        return {k: _replace_in_messages(item, k in _MESSAGE_KEYS) for k, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_in_messages(item, is_message) for item in value]
    if is_message and isinstance(value, str):
        return replace_parameter_names(value)
    return value


def _escape_control_characters(text: str) -> str:
    """Keep a label or a file name from injecting terminal escape sequences."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match.group())[1:-1], text)
