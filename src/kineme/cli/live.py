"""The command `kineme watch`, and the console that all live commands share."""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kineme.cli import clip_options
from kineme.cli.console import format_table, print_json, print_stderr, print_stdout
from kineme.cli.options import AsJson, Force
from kineme.progress import JobCancelledError

if TYPE_CHECKING:
    from kineme.recognition.live.watcher import Movement
    from kineme.workflows.live import StreamStatus, WatchResult

Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="A video or event file, camera:0, a stream URL, event-camera, or - for piped events.",
    ),
]


def watch(
    model_path: Annotated[Path, typer.Argument(metavar="MODEL")],
    address: Source,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a CSV table, row by row.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML page of the session.")] = None,
    video: Annotated[Path | None, typer.Option(help="Write an MP4 that shows the counts.")] = None,
    min_confidence: Annotated[
        float, typer.Option(min=0, max=1, help="Higher gives fewer false triggers, more misses.")
    ] = 0.0,
    locate: Annotated[
        str | None,
        typer.Option(metavar="X,Y,W,H", help="A box around the subject, in pixels."),
    ] = None,
    side: Annotated[
        clip_options.Side | None,
        typer.Option(case_sensitive=False, help="A left-sided session is mirrored."),
    ] = None,
    sensor: clip_options.Sensor = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Detect, classify and count movements in a long recording or a live source. Ctrl-C ends it."""
    from kineme.workflows.live import watch_source

    with open_live_console() as console:

        def print_status(status: "StreamStatus") -> None:
            for movement in status.new_movements:
                console.show_status("")
                if as_json:
                    print_json(vars(movement) | {"dropped": status.dropped_count})
                else:
                    print_stdout(_format_movement(movement))
            console.warn_of_drops(status.dropped_count)
            console.show_status(f"{status.time_s:6.0f} s  {status.state.format_text()}")

        result = watch_source(
            model_path,
            address,
            csv_path=output,
            report_path=report,
            video_path=video,
            min_confidence=min_confidence,
            side=side,
            locate=locate,
            sensor=clip_options.parse_sensor_size(sensor),
            force=force,
            on_status=print_status,
            progress=console.report_progress,
            stop_event=console.stop_event,
        )
    _print_summary(result, print_stderr if as_json else print_stdout)
    if result.error is not None:
        raise result.error


class LiveConsole:
    """The status line and the signal handlers of a running live job."""

    def __init__(self) -> None:
        self.stop_event = threading.Event()
        self._previous_handlers: dict[signal.Signals, Any] = {}
        self._terminal_descriptors = list(filter(os.isatty, (1, 2)))
        self._is_terminal = sys.stderr.isatty()
        self._status_text = ""
        self._has_warned_of_drops = False

    def install_signal_handlers(self) -> None:
        """Make SIGINT, SIGTERM and SIGHUP set `stop_event`, so that every output is written."""
        if threading.current_thread() is not threading.main_thread():
            return
        for signal_number in signal.Signals:  # Windows has no SIGHUP.
            is_stop_signal = signal_number.name in ("SIGINT", "SIGTERM", "SIGHUP")
            # Under nohup, SIGHUP stays ignored.
            is_ignored = signal.getsignal(signal_number) == signal.SIG_IGN
            is_nohup = signal_number.name == "SIGHUP" and is_ignored
            if is_stop_signal and not is_nohup:
                previous_handler = signal.signal(signal_number, self._request_stop)
                self._previous_handlers[signal_number] = previous_handler

    def restore_signal_handlers(self, *signal_numbers: signal.Signals) -> None:
        """Undo `install_signal_handlers` for `signal_numbers`, or else for all signals."""
        for signal_number in signal_numbers or list(self._previous_handlers):
            if signal_number in self._previous_handlers:
                signal.signal(signal_number, self._previous_handlers.pop(signal_number))

    def _request_stop(self, signal_number: int, frame: object) -> None:
        """Set `stop_event`. After a hangup, discard output to the terminal, as it would fail."""
        self.stop_event.set()
        if signal.Signals(signal_number).name == "SIGHUP":
            with Path(os.devnull).open("wb") as null_device:
                for file_descriptor in self._terminal_descriptors:
                    os.dup2(null_device.fileno(), file_descriptor)

    def report_progress(self, stage: str, done: int, total: int) -> None:
        """Show each stage that follows the stream, and let Ctrl-C interrupt it."""
        from kineme.workflows.live import STREAM_STAGE

        if stage != STREAM_STAGE:
            self.restore_signal_handlers(signal.SIGINT)
            self.show_status(stage)

    def show_status(self, text: str) -> None:
        """Replace the status line, if standard error is a terminal. An empty `text` clears it."""
        if self._is_terminal and text != self._status_text:
            max_length = shutil.get_terminal_size().columns - 1
            printable_text = "".join(filter(str.isprintable, text))[:max_length]
            print(f"\r\x1b[K{printable_text}", end="", file=sys.stderr, flush=True)
            self._status_text = text

    def warn_of_drops(self, dropped_count: int) -> None:
        """Print a warning the first time that `dropped_count` is positive."""
        if dropped_count and not self._has_warned_of_drops:
            self.show_status("")
            print_stderr("The source is too fast for this computer: dropping input.")
            self._has_warned_of_drops = True


@contextmanager
def open_live_console() -> Iterator[LiveConsole]:
    """Yield a console with its signal handlers installed, and clean up after the job."""
    console = LiveConsole()
    console.install_signal_handlers()
    try:
        yield console
    except JobCancelledError:
        raise KeyboardInterrupt from None  # The signal arrived before the stream started.
    finally:
        console.restore_signal_handlers()
        console.show_status("")


def _format_movement(movement: "Movement") -> str:
    """Format `movement` as one line of text."""
    interval = f"{movement.start_s:7.1f} to {movement.end_s:.1f} s"
    grade = "" if movement.grade is None else f" / {movement.grade}"
    return f"{interval}  {movement.label}{grade} #{movement.count}  ({movement.confidence:.2f})"


def _print_summary(result: "WatchResult", print_text: Callable[[str], None]) -> None:
    """Print the total, the notes, the use of the time, and a table with a row per label."""
    from kineme.recognition.live.timeline import summarize_intervals
    from kineme.recognition.live.watcher import summarize_movements

    total = f"Movements in {result.duration_s:.0f} s: {len(result.movements)}."
    print_text(" ".join([total, *result.notes]))
    shares = summarize_intervals(result.intervals).items()
    print_text("Time: " + "; ".join(f"{name}, {time_s:.1f} s" for name, time_s in shares) + ".")
    summaries = summarize_movements(result.movements)
    if not summaries:
        return
    rows = [
        [
            summary.label,
            summary.repetition_count,
            f"{summary.median_duration_s:.1f}",
            ", ".join(f"{grade} {count}" for grade, count in summary.grade_counts.items()),
        ]
        for summary in summaries
    ]
    has_grades = any(summary.grade_counts for summary in summaries)
    print_text(format_table(["label", "count", "median s", "grades" if has_grades else ""], rows))
