"""Progress reporting and cancellation of long jobs."""

import threading
from collections.abc import Callable
from typing import TypeAlias

ProgressCallback: TypeAlias = Callable[[str, int, int], None]
"""Called with the stage's name, the number of completed steps and the total number of steps."""


class JobCancelledError(Exception):
    """A job ended early because its stop event was set."""


def ignore_progress(stage: str, done: int, total: int) -> None:
    """Do nothing. This is the default `ProgressCallback`."""


def make_cancellable(
    progress: ProgressCallback, stop_event: threading.Event | None
) -> ProgressCallback:
    """Wrap a progress callback so that every report is also a cancellation point.

    Parameters
    ----------
    progress
        The callback to forward reports to.
    stop_event
        Once it is set, the returned callback raises `JobCancelledError`. None never cancels.

    Raises
    ------
    JobCancelledError
        If `stop_event` is already set.
    """
    if stop_event is None:
        return progress

    def report_progress(stage: str, done: int, total: int) -> None:
        raise_if_cancelled(stop_event)
        progress(stage, done, total)

    raise_if_cancelled(stop_event)
    return report_progress


def raise_if_cancelled(stop_event: threading.Event | None) -> None:
    """Raise `JobCancelledError` if `stop_event` is set."""
    if stop_event is not None and stop_event.is_set():
        raise JobCancelledError("The job was cancelled.")
