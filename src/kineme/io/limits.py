"""Size limits for recordings, and the errors that the event and video readers share.

The limits are design choices that bound time and memory. docs/limits.md lists them for users.
"""

from kineme.errors import InputError

MIN_CLIP_S = 0.09
"""Shortest clip, in seconds."""
MAX_CLIP_S = 120.0
"""Longest clip, in seconds. A longer recording is split into clips by a manifest."""
MAX_RECORDING_S = 86_400.0
"""Longest recording that can be inspected, in seconds (24 hours)."""
MAX_EVENTS = 250_000_000
"""Largest event count per file. A decoded event takes 13 bytes."""
MAX_EVENT_FILE_BYTES = 2**32
"""Largest event file, in bytes (4 GiB)."""
MAX_SENSOR_SIDE = 4096
"""Largest width or height of an event sensor, in pixels."""
MAX_VIDEO_SIDE = 8192
"""Largest width or height of a video frame, in pixels."""
MAX_MAGNITUDE = 1e30
"""Of a measured value: above a Unix time in nanoseconds, and below the largest float32, which some
programs write for a missing value."""


def validate_event_count(event_count: int) -> None:
    """Raise `InputError` if `event_count` exceeds `MAX_EVENTS`.

    Parameters
    ----------
    event_count
        Number of events in a file, or an estimate made before they are decoded.
    """
    if event_count > MAX_EVENTS:
        raise InputError(
            f"has about {event_count:,} events, and the limit is {MAX_EVENTS:,}",
            "Split it into smaller files.",
        )


def validate_duration(duration_s: float, max_duration_s: float) -> None:
    """Raise `InputError` if `duration_s` exceeds `max_duration_s`.

    Parameters
    ----------
    duration_s
        Duration of a clip or recording, in seconds.
    max_duration_s
        The limit that applies to it, in seconds.
    """
    if duration_s > max_duration_s:
        raise InputError(
            f"lasts {duration_s:.0f} s, and the limit is {max_duration_s:.0f} s",
            "Select an interval with a manifest's `start` and `end`, or check its time unit.",
        )


def make_corrupt_file_error(cause: str) -> InputError:
    """Build the error for a truncated or corrupt file, with the standard remedy.

    Parameters
    ----------
    cause
        What is wrong, worded to follow the file name: "contains no frames".
    """
    return InputError(cause, "Copy or export it again.")


def make_out_of_memory_error() -> InputError:
    """Build the error for a file that may be valid, but does not fit in the free memory."""
    return InputError(
        "needs more memory than is free", "Close other programs, or split it into shorter files."
    )


def make_empty_interval_error(
    item_name: str, start_s: float, end_s: float, duration_s: float = 0
) -> InputError:
    """Build the error for a requested interval that contains no data.

    Parameters
    ----------
    item_name
        "frames" or "events".
    start_s, end_s
        The requested interval, in seconds.
    duration_s
        Duration of the whole recording in seconds, or 0 if it is unknown.
    """
    cause = f"has no {item_name} from {start_s:g} to {end_s:g} s"
    if duration_s:
        cause += f", and lasts {duration_s:g} s"
    return InputError(cause, "Give start and end in seconds from the beginning of the recording.")
