"""Protection of a command's outputs against a concurrent command and against termination."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from kineme.io.output_locks import hold_reservations


@contextmanager
def protect_outputs() -> Iterator[None]:
    """Reserve each validated output until the block ends, and clean up on SIGTERM and SIGHUP."""
    with ExitStack() as stack:
        is_main_thread = threading.current_thread() is threading.main_thread()
        for number in signal.Signals if is_main_thread else ():
            # A signal that is ignored, as under nohup, stays ignored.
            if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda received, _: sys.exit(128 + received))
                stack.callback(signal.signal, number, signal.SIG_DFL)
        stack.enter_context(hold_reservations())
        yield
