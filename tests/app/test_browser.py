"""The main flows in Chromium, with a generated video as the camera."""

import json
import os
import re
import shutil
from contextlib import contextmanager

import av
import pytest
from playwright.sync_api import expect, sync_playwright
from websockets.sync.client import connect

from kineme import read_dataset
from kineme.workflows.project.sample import write_figure_video

TIMEOUT_MS = 120_000
QUIET_ARGUMENTS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


def find_chromium():
    """Return the system's browser, or None for the one that `playwright install` downloads."""
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@pytest.fixture(scope="module")
def camera_arguments(tmp_path_factory):
    directory = tmp_path_factory.mktemp("camera")
    write_figure_video(directory / "squats.mp4", ["squat"] * 4, figure_index=4)
    with (
        av.open(directory / "squats.mp4") as source,
        av.open(directory / "camera.y4m", "w") as output,
    ):
        stream = output.add_stream("wrapped_avframe", 20)
        stream.width, stream.height = source.streams.video[0].width, source.streams.video[0].height
        for index, frame in enumerate(source.decode(video=0)):
            frame.pts, frame.time_base = index, 1 / stream.codec_context.framerate
            output.mux(stream.encode(frame))
    return [
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-video-capture={directory / 'camera.y4m'}",
    ]


@contextmanager
def open_page(client, arguments=(), *, allow_camera=True):
    """Yield the app's page, and fail on a script error or a request to anywhere else."""
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_chromium(), args=[*QUIET_ARGUMENTS, *arguments]
        )
        page = browser.new_context(permissions=["camera"] if allow_camera else []).new_page()
        errors, urls = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        page.set_default_timeout(TIMEOUT_MS)
        page.goto(client.url)
        yield page
        browser.close()
    assert errors == []
    assert [url for url in urls if not url.startswith((client.url, "data:", "blob:"))] == []


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def test_take_is_recorded_cut_edited_and_restored(empty_client, camera_arguments):
    name = "<img src=x> squat"
    with open_page(empty_client, camera_arguments) as page:
        expect(page.get_by_role("button", name="Try the sample project")).to_be_visible()
        click_button(page, "Add movement")
        page.keyboard.type(name)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name=name)).to_be_visible()
        click_button(page, "Record")
        expect(page.get_by_text("Whole body in view")).to_be_visible()
        page.get_by_role("dialog").get_by_label("Person").fill("p01")
        click_button(page, "Start recording")
        expect(page.get_by_text(re.compile(r"● 1\d s"))).to_be_visible()
        page.reload()  # Ends the take, which must be kept.
        expect(page.locator(".clip").nth(2)).to_be_visible()
        page.wait_for_function("() => document.querySelector('.clip video')?.currentTime > 0")
        clip_count = page.locator(".clip").count()
        page.locator(".clip").first.click()
        click_button(page, "Remove clip")
        expect(page.locator(".clip")).to_have_count(clip_count - 1)
        click_button(page, "Undo the removal")
        expect(page.locator(".clip")).to_have_count(clip_count)
    examples = read_dataset(empty_client.directory / "clips").examples
    assert [(e.label, e.subject) for e in examples] == [(name, "p01")] * clip_count


def test_live_counts_equal_those_of_watch_and_are_published(sample_client, run_cli):
    directory = sample_client.directory
    result = run_cli(
        "watch", directory / "model.kineme", directory / "sample-session.mp4", "--json"
    )
    expected_labels = [json.loads(line)["label"] for line in result.out.splitlines()]
    assert expected_labels == ["squat"] * 4 + ["arms up"] * 2
    socket_url = sample_client.url.replace("http", "ws") + "ws/movements"
    with open_page(sample_client) as page, connect(socket_url, proxy=None) as socket:
        page.get_by_role("link", name="Training").click()
        expect(page.get_by_text("Measured on held-out people")).to_be_visible()
        page.get_by_role("link", name="Try it live").click()
        click_button(page, "Play the sample video")
        expect(page.get_by_text("It will appear under Sessions")).to_be_visible()
        assert [json.loads(socket.recv(5))["label"] for _ in expected_labels] == expected_labels
        assert page.locator(".scoreboard td").all_inner_texts() == ["squat", "4", "arms up", "2"]
        assert sample_client.wait_for_jobs()["state"] == "done"
    assert len(sample_client.call("get_project")["sessions"]) == 4
    assert not [*directory.glob("sessions/**/*.mp4"), *directory.glob(".app/pending/*")]


def test_dropped_video_is_measured_and_plays_in_step(sample_client, tmp_path):
    write_figure_video(tmp_path / "visit.mp4", ["squat"] * 3, figure_index=0)
    with open_page(sample_client) as page:
        page.get_by_role("link", name="Sessions").click()
        page.get_by_role("link", name="Progress").click()
        expect(page.frame_locator("iframe").get_by_text("Progress of Figure 1")).to_be_visible()
        page.locator("input[type=file]").set_input_files(tmp_path / "visit.mp4")
        page.get_by_label("Title").fill("Visit")
        click_button(page, "Measure")
        expect(page.get_by_role("heading", name="Visit")).to_be_visible()
        expect(page.locator("tbody tr")).to_have_count(3)
        page.wait_for_function("() => document.querySelector('video').readyState > 0")
        click_button(page, "Go to repetition 3")
        time_s = float(page.get_by_role("slider").input_value())
        assert time_s > 3
        assert page.evaluate("document.querySelector('video').currentTime") == pytest.approx(
            time_s, abs=0.1
        )
        with page.expect_download() as download:
            page.get_by_role("link", name="angles.csv", exact=True).click()
        assert "left_knee_flexion" in download.value.path().read_text()


def test_emg_is_fitted_and_dragging_the_target_changes_the_prediction(sample_client):
    with open_page(sample_client) as page:
        page.get_by_role("link", name="EMG").click()
        page.get_by_role("link", name="walk.csv").click()
        page.locator(".channel input").first.uncheck()
        muscle_count = page.locator(".channel input:checked").count()
        click_button(page, "Find synergies")
        expect(page.get_by_role("link", name="Signal quality")).to_be_visible()
        settings_path = sample_client.directory / "emg/walk-envelopes.settings.json"
        assert (
            len(json.loads(settings_path.read_text())["recordings"][0]["muscles"]) == muscle_count
        )

        page.get_by_role("link", name="reaching.csv").click()
        expect(page.get_by_role("heading", name="reaching.csv")).to_be_visible()
        page.get_by_label("Targets").select_option("targets.csv")
        click_button(page, "Find synergies")
        line = page.locator(".multiples .line").first
        initial_path = line.get_attribute("d")
        page.locator(".handle").drag_to(page.locator(".target").last, force=True)
        expect(line).not_to_have_attribute("d", initial_path)


def test_denied_camera_gets_a_clear_message(empty_client, camera_arguments):
    arguments = [*camera_arguments, "--deny-permission-prompts"]
    with open_page(empty_client, arguments, allow_camera=False) as page:
        page.get_by_role("link", name="Live", exact=True).click()
        click_button(page, "Start the camera")
        expect(page.get_by_text("not allowed to use the camera")).to_be_visible()
