"""The watch job, called from Python."""

import base64
import csv
import re
import threading
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from kineme.progress import JobCancelledError
from kineme.recognition.live.timeline import Activity, Interval
from kineme.recognition.live.watcher import Movement
from kineme.report.annotation import annotate_image
from kineme.report.live import write_session_report
from kineme.workflows.live import STREAM_STAGE, watch_source


def test_stop_event_ends_watch_and_still_writes_outputs(live_sessions, tmp_path, capsys):
    session, stop_event, stages = live_sessions["video"], threading.Event(), []

    def stop_after_first_movement(status):
        if status.new_movements:
            stop_event.set()

    result = watch_source(
        session.model_path,
        str(session.path),
        csv_path=tmp_path / "a.csv",
        report_path=tmp_path / "a.html",
        on_status=stop_after_first_movement,
        progress=lambda stage, done, total: stages.append(stage),
        stop_event=stop_event,
    )
    assert [movement.label for movement in result.movements] == ["wave_left"]
    assert result.error is None
    assert result.duration_s == pytest.approx(session.intervals_s[0][1], abs=0.5)
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert [row["label"] for row in rows] == ["wave_left"]
    assert "stopped early" in (tmp_path / "a.html").read_text()
    assert "wave_left" in (tmp_path / "a.html").read_text()
    assert list(dict.fromkeys(stages)) == [STREAM_STAGE, "writing the report"]
    assert capsys.readouterr().out == ""


def test_stop_event_before_stream_cancels_without_writing(live_sessions, tmp_path):
    session, stop_event = live_sessions["video"], threading.Event()
    address, csv_path = str(session.path), tmp_path / "a.csv"
    stop_event.set()
    with pytest.raises(JobCancelledError):
        watch_source(session.model_path, address, csv_path=csv_path, stop_event=stop_event)
    assert list(tmp_path.iterdir()) == []


def test_event_file_in_whole_milliseconds_is_counted(live_sessions, tmp_path):
    session, events = live_sessions["events"], live_sessions["events"].recording
    np.savez(tmp_path / "a.npz", t=events.t_us // 1000, x=events.x, y=events.y, p=events.p)
    result = watch_source(session.model_path, str(tmp_path / "a.npz"), sensor=(128, 128))
    assert [movement.label for movement in result.movements] == session.labels
    assert "milliseconds" in result.notes[0]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_full_disk_ends_watch_with_its_movements_and_a_clear_error(live_sessions, tmp_path):
    session, csv_path = live_sessions["video"], tmp_path / "a.csv"

    def fill_disk(status):
        if csv_path.is_file():
            csv_path.unlink()
            csv_path.symlink_to("/dev/full")

    address = str(session.path)
    result = watch_source(session.model_path, address, csv_path=csv_path, on_status=fill_disk)
    assert (result.error.source, result.movements[0].label) == (csv_path, "wave_left")
    assert "cannot be written" in result.error.cause
    assert "stopped early" in result.notes[-1]


def test_control_characters_in_labels_leave_the_figure_valid(tmp_path):
    movements = [Movement(0, 1, "a\x01b", "c\x1bd", 0.9, 1, 1.2)]
    write_session_report(
        tmp_path / "a.html", movements, [Interval(0, 1, Activity.COUNTED)], "", 1, []
    )
    svg = base64.b64decode(re.search(r'base64,([^"]+)', (tmp_path / "a.html").read_text())[1])
    assert "a\ufffdb" in "".join(ElementTree.fromstring(svg).itertext())


def test_banner_covers_no_pixel_and_distinguishes_labels_in_any_script():
    image = np.random.default_rng(0).integers(0, 256, (90, 301, 3), np.uint8)
    outputs = [annotate_image(image, text) for text in ("", "深蹲", "俯卧", "присед", "قرفصاء")]
    assert all(np.array_equal(output[:90], image) for output in outputs)
    assert len({output.tobytes() for output in outputs}) == len(outputs)
