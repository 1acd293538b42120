"""`kineme watch`, end to end."""

import csv
import json
import select
import signal
import socket
import subprocess
import sys
import threading

import av
import numpy as np
import pytest

from kineme.io.video.reader import read_video


def parse_labels(json_lines):
    return [json.loads(line)["label"] for line in json_lines.splitlines()]


def format_event_lines(events):
    columns = (column.tolist() for column in (events.t_us, events.x, events.y, events.p))
    return "".join(f"{t} {x} {y} {p}\n" for t, x, y, p in zip(*columns, strict=True)).encode()


def remux_video(input_path, output_path):
    with av.open(input_path) as source, av.open(output_path, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            output.mux(packet)


def test_watch_writes_json_csv_report_and_video(run_cli, live_sessions, tmp_path):
    session = live_sessions["video"]
    csv_path, report_path, video_path = (tmp_path / name for name in ("a.csv", "a.html", "a.mp4"))
    arguments = ["watch", session.model_path, session.path, "--json", "-o", csv_path]
    result = run_cli(*arguments, "--report", report_path, "--video", video_path)
    assert parse_labels(result.out) == session.labels
    rows = csv.DictReader(csv_path.read_text().splitlines())
    assert [row["count"] for row in rows] == ["1", "2", "3", "1"]
    assert "circle_clockwise" in report_path.read_text()
    assert str(session.path.parent) not in report_path.read_text()
    assert "at rest" in report_path.read_text()
    assert "at rest" in result.err
    frames = read_video(video_path).frames
    assert np.abs(frames[60, :144].astype(int) - session.recording.frames[60]).mean() < 3
    assert frames[-1, 144:].max() > 150 > 20 > np.median(frames[-1, 144:])
    assert "--force" in run_cli(*arguments).err
    assert "is an input" in run_cli(*arguments[:3], "--video", session.path, "--force").err


def test_watch_reads_http_stream_and_never_shows_password(run_cli, live_sessions, tmp_path):
    session, report_path = live_sessions["video"], tmp_path / "a.html"
    remux_video(session.path, tmp_path / "a.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(20)

        def serve_once():
            with server.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + (tmp_path / "a.ts").read_bytes())

        threading.Thread(target=serve_once, daemon=True).start()
        url = f"http://me:hunter2@127.0.0.1:{server.getsockname()[1]}/a.ts?key=hunter2"
        result = run_cli("watch", session.model_path, url, "--json", "--report", report_path)
    refused_result = run_cli("watch", session.model_path, url)
    assert parse_labels(result.out) == session.labels
    assert refused_result.code == 2
    assert "hunter2" not in result.err + refused_result.err + report_path.read_text()


def test_watch_ends_movement_on_silent_pipe_and_prints_summary_on_sigint(live_sessions):
    session = live_sessions["events"]
    command = [sys.executable, "-c", "from kineme.cli.main import main; main()", "watch"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*command, session.model_path, "-", "--json"], **pipes) as process:
        process.stdin.write(format_event_lines(session.recording.select_interval(0, 3.7)))
        process.stdin.flush()
        assert select.select([process.stdout], [], [], 40)[0]
        assert parse_labels(process.stdout.readline()) == ["wave_left"]
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
        assert b"wave_left  1" in process.stderr.read()


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="Windows has no SIGHUP")
@pytest.mark.parametrize("signal_name", ["SIGHUP", "SIGTERM"])
def test_signal_leaves_playable_video_and_report_of_early_stop(
    run_cli, live_sessions, tmp_path, monkeypatch, signal_name
):
    session, video_path, report_path = (
        live_sessions["video"],
        tmp_path / "a.mp4",
        tmp_path / "a.html",
    )
    monkeypatch.setattr(
        "kineme.cli.live.print_json", lambda _: signal.raise_signal(signal.Signals[signal_name])
    )
    monkeypatch.setattr("os.isatty", lambda _: False)
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # In case of nohup.
    arguments = ["--json", "--video", video_path, "--report", report_path]
    result = run_cli("watch", session.model_path, session.path, *arguments)
    signal.signal(signal.SIGHUP, previous_handler)
    assert result.code == 0
    assert "stopped early" in report_path.read_text()
    assert read_video(video_path).duration_s == pytest.approx(session.intervals_s[0][1], abs=0.5)
