import threading

import pytest

from kineme.progress import JobCancelledError, make_cancellable


def test_callback_forwards_reports_until_stop_event_is_set():
    stop_event, reports = threading.Event(), []
    progress = make_cancellable(lambda *report: reports.append(report), stop_event)
    progress("fitting", 1, 3)
    stop_event.set()
    with pytest.raises(JobCancelledError):
        progress("fitting", 2, 3)
    assert reports == [("fitting", 1, 3)]
