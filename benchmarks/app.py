"""The speed of the browser app.

    python benchmarks/app.py actions     every action, on a small and a ten times larger project
    python benchmarks/app.py page VIDEO  start-up and the skeleton's delay, in Chromium

VIDEO stands in for the camera. `page` needs Playwright, and `chromium` on the path.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import psutil

from kineme import read_dataset
from kineme.io.envelopes import write_envelopes
from kineme.io.table import write_table
from kineme.io.targets import write_targets
from kineme.io.trc import write_trc
from kineme.io.writers import write_events
from kineme.simulate.keypoints import simulate_exercise
from kineme.simulate.reaching import simulate_reaching
from kineme.workflows.measurement import measure_movement
from kineme.workflows.project.sample import write_figure_video
from kineme.workflows.simulated_clips import write_simulated_clips
from kineme.workflows.synergy_walking import write_example_walk

SCALES = (1, 10)
"""At scale 1: 100 event clips, 10 sessions, 5 repetitions, 5 trials per target, and 1 walk."""
CLIP_COUNT, LABEL_COUNT, CAMERA_SIZE, CAMERA_S = 1000, 10, (640, 360), 12
RECORD_DELAYS = """() => {
  const send = WebSocket.prototype.send, captureTimesMs = [];
  window.delaysMs = [];
  WebSocket.prototype.send = function (data) {
    const message = JSON.parse(data);
    if (message.command === "frame") captureTimesMs.push(1000 * message.time_s);
    if (message.command === "open") this.addEventListener("message", (event) => {
      if (JSON.parse(event.data).type !== "frame") return;
      delaysMs.push(performance.now() - captureTimesMs.shift());
    });
    send.call(this, data);
  };
}"""


def write_camera_file(source_path, path):
    with av.open(source_path) as source, av.open(path, "w") as output:
        stream = output.add_stream("wrapped_avframe", 30)
        stream.width, stream.height = CAMERA_SIZE
        for index, frame in zip(range(30 * CAMERA_S), source.decode(video=0), strict=False):
            frame = frame.reformat(*CAMERA_SIZE)
            frame.pts, frame.time_base = index, 1 / stream.codec_context.framerate
            output.mux(stream.encode(frame))


def write_large_project(directory):
    write_figure_video(directory / "0.mp4", ["squat"], 0)
    for index in range(1, CLIP_COUNT):
        shutil.copy(directory / "0.mp4", directory / f"{index}.mp4")
    rows = [(f"{index}.mp4", f"label {index % LABEL_COUNT}") for index in range(CLIP_COUNT)]
    write_table(directory / "clips.csv", ["path", "label"], rows)


@contextmanager
def start_server(directory):
    command = [Path(sys.executable).with_name("kineme"), "app", directory, "--no-browser"]
    with subprocess.Popen([*command, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip(), psutil.Process(server.pid)
        finally:
            server.terminate()


@contextmanager
def open_app(page, directory):
    start_s = time.perf_counter()
    with start_server(directory) as (url, _):
        page.goto(url)
        page.get_by_role("heading", name="Examples").wait_for()
        print(f"{directory.name}: usable after {time.perf_counter() - start_s:.2f} s")
        yield


def write_project(directory, inputs, scale):
    """Write a project, and the files that are uploaded to it, to `directory` and `inputs`."""
    write_simulated_clips(inputs / "clips", "events", range(2), movements=["wave_left", "squat"])
    sources = [(e.label, e.clip.read()) for e in read_dataset(inputs / "clips").examples]
    rows, rng = [], np.random.default_rng(0)
    for index in range(100 * scale):
        label, events = sources[index % len(sources)]
        mask = rng.random(len(events.x)) < 0.3  # Makes every clip different.
        columns = {name: getattr(events, name)[mask] for name in ("t_us", "x", "y", "p")}
        write_events(directory / f"clips/{label}/{index}.npz", replace(events, **columns))
        rows.append((f"{label}/{index}.npz", label, f"p{index // 20 % 5}"))
    write_table(directory / "clips/clips.csv", ["path", "label", "subject"], rows)
    shutil.copy(directory / "clips" / rows[0][0], inputs / "clip.npz")
    for name, repetition_count in (("short", 5), ("session", 5 * scale)):
        exercise = simulate_exercise("squat", repetition_count, camera=None, rate_hz=15)
        write_trc(inputs / f"{name}.trc", exercise.keypoints)
    measurement = measure_movement(inputs / "short.trc")
    for index in range(10 * scale):
        date = np.datetime64("2025-01-01") + index
        path = directory / f"sessions/p0/{date}/measurement.safetensors"
        replace(measurement, date=date.item()).save(path)
    reaching = simulate_reaching(repeats=5 * scale)
    write_envelopes(inputs / "reach.csv", reaching.envelopes)
    write_targets(directory / "emg/targets.csv", reaching.targets)
    for index in range(scale):
        write_example_walk(directory / f"emg/walk{index}.csv", directory / f"emg/events{index}.csv")


class TimedClient:
    """Sends the page's requests, and records the wall time and the server's CPU time of each."""

    def __init__(self, url, process):
        self.url, self.process, self.times_s = url, process, defaultdict(list)
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.project = {}

    def send_request(self, path, content=None, method=None):
        request = urllib.request.Request(self.url + path, content, method=method)
        with self.opener.open(request) as response:
            body = response.read()
        return json.loads(body) if path.startswith("api/") else body

    def time_request(self, name, path, content=None, method=None):
        """Like the page, wait for any job, and fetch the project if it has changed."""
        start_s = time.perf_counter(), sum(self.process.cpu_times()[:2])
        result = self.send_request(path, content, method)
        status = self.send_request("api/get_status", b"{}")
        if isinstance(result, dict) and "job_id" in result:
            while (result := status["jobs"][-1])["state"] in ("queued", "running"):
                time.sleep(0.1)
                status = self.send_request("api/get_status", b"{}")
            assert result["state"] == "done", result["message"]
        if status["revision"] != self.project.get("revision"):
            self.project = self.send_request("api/get_project", b"{}")
        end_s = time.perf_counter(), sum(self.process.cpu_times()[:2])
        self.times_s[name].append(np.subtract(end_s, start_s))
        return result

    def time_action(self, action, suffix="", **parameters):
        return self.time_request(action + suffix, f"api/{action}", json.dumps(parameters).encode())

    def time_upload(self, purpose, path, **settings):
        query = urllib.parse.urlencode({"file_name": path.name, **settings})
        url_path = f"api/upload/{purpose}?{query}"
        return self.time_request(f"upload {purpose}", url_path, path.read_bytes(), "PUT")


def run_actions(client, inputs, round_index):
    time_action = client.time_action
    client.project = time_action("get_project")
    time_action("get_status")
    first, second = client.project["clips"][2 * round_index :][:2]
    for suffix in ("jpg", "mp4"):
        client.time_request(f"new preview {suffix}", f"previews/clip/{first['id']}.{suffix}")
    client.time_request("stored preview", f"previews/clip/{first['id']}.mp4")
    time_action("add_movement", name="new")
    time_action("remove_movement", name="new")
    time_action("add_person", name="new")
    annotations = {"label": first["label"], "subject": "p1"}
    time_action("edit_clip", clip_id=first["id"], start_s=0.1, end_s=None, **annotations)
    time_action("remove_clip", clip_id=second["id"])
    time_action("undo_edit")
    client.time_upload("example", inputs / "clip.npz", **annotations)
    time_action("train_model")
    session_id = client.time_upload("session", inputs / "session.trc", person="p0")["item_id"]
    time_action("read_session", session_id=session_id)
    time_action("write_progress_report", person="p0")
    time_action("remove_session", session_id=session_id)
    name = client.time_upload("emg", inputs / "reach.csv")["item_id"]
    for suffix, file_name, options in (
        (" raw", "walk0.csv", {"preset": "gait", "event_source": "file:events0.csv"}),
        (" envelopes", name, {"targets_name": "targets.csv"}),
    ):
        record = time_action("inspect_emg_file", suffix, name=file_name)
        channels = [channel["name"] for channel in record["channels"] if channel["is_selected"]]
        options |= {"name": file_name, "channels": channels, "model": record["default_model"]}
        result_name = time_action("fit_emg", suffix, **options)["item_id"]
    time_action("read_emg_result", name=result_name)
    time_action("predict_emg", " first", name=result_name, point=[0.5, 0.5])
    time_action("predict_emg", " next", name=result_name, point=[0.4, 0.5])
    time_action("remove_emg_file", name=name)
    time_action("remove_person", name=f"p{4 - round_index}")


def time_actions(directory):
    """Print each action's time in a new server with an empty cache (cold), and again (warm)."""
    columns = []
    for scale in SCALES:
        project, inputs = directory / f"project{scale}", directory / f"inputs{scale}"
        os.environ["KINEME_CACHE"] = str(directory / f"cache{scale}")
        write_project(project, inputs, scale)
        with start_server(project) as (url, process):
            client = TimedClient(url, process)
            for round_index in range(2):
                run_actions(client, inputs, round_index)
        columns.append(client.times_s)
    titles = [f"{scale}x {state}" for scale in SCALES for state in ("cold", "warm")]
    print(f"{'wall (CPU) s':28}" + "".join(f"{title:>16}" for title in titles))
    for name in columns[0]:
        cells = [
            f"{wall_s:.2f} ({cpu_s:.2f})" for times in columns for wall_s, cpu_s in times[name]
        ]
        print(f"{name:28}" + "".join(f"{cell:>16}" for cell in cells))
    with start_server(directory / "sample") as (url, process):
        client = TimedClient(url, process)
        client.time_action("create_sample")
    print("create_sample: {:.2f} ({:.2f})".format(*client.times_s["create_sample"][0]))


def time_page(directory, video_path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        write_camera_file(video_path, directory / "camera.y4m")
        write_large_project(directory / "large")
        arguments = [
            "--disable-background-networking",
            "--use-fake-device-for-media-stream",
            f"--use-file-for-fake-video-capture={directory / 'camera.y4m'}",
        ]
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=arguments
        )
        page = browser.new_context(permissions=["camera"]).new_page()
        with open_app(page, directory / "empty"):
            page.evaluate(RECORD_DELAYS)
            page.get_by_role("link", name="Live", exact=True).click()
            page.get_by_label("Measure the session afterwards").uncheck()
            page.get_by_role("button", name="Start the camera").click()
            page.get_by_text("Whole body in view").wait_for()
            page.wait_for_timeout(1000 * CAMERA_S)
            delays_ms = page.evaluate("delaysMs")
            median_ms, high_ms = np.percentile(delays_ms, [50, 95])
            print(f"{len(delays_ms)} frames: median delay {median_ms:.0f} ms, 95% {high_ms:.0f} ms")
        with open_app(page, directory / "large"):
            page.locator(".clip").first.click()
            start_s = time.perf_counter()
            page.get_by_role("button", name="Remove clip").click()
            page.get_by_role("button", name="Undo the removal").wait_for()
            print(f"removing a clip shows after {time.perf_counter() - start_s:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        {"actions": time_actions, "page": time_page}[sys.argv[1]](Path(temporary), *sys.argv[2:])
