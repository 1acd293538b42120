"""Draw the manual's pictures from simulated data: `python docs/images/draw.py [NAME ...]`.

NAME is a key of `DRAW_FUNCTIONS`; the default is all. `app` needs Playwright and `chromium`.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from draw_angles import plot_angle_definitions
from matplotlib.figure import Figure
from PIL import Image

from kineme import synergies
from kineme.dynamics.manifold import fit_manifold
from kineme.dynamics.probes import reconstruct_task
from kineme.modules.module import shipped
from kineme.report.html import render_svg, use_figure_style
from kineme.workflows.demo import run_demo
from kineme.workflows.project.sample import write_figure_video
from kineme.workflows.synergy_walking import write_walking_study

OUTPUT_DIRECTORY = Path(__file__).parent
DEMO_SPLIT_ROW = 316
"""The pixel row of the demo's figure at which its two halves meet."""
TIMEOUT_MS = 300_000


def save_image(name, image):
    """Save with a palette of 256 colours, which keeps the repository small."""
    palette_image = image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=2)
    palette_image.save(OUTPUT_DIRECTORY / f"{name}.png", optimize=True)


def save_figure(name, figure, directory):
    figure.savefig(directory / "figure.png", dpi=110)
    save_image(name, Image.open(directory / "figure.png"))


def draw_angles(directory):
    (OUTPUT_DIRECTORY / "angles.svg").write_bytes(render_svg(plot_angle_definitions()))


def draw_demo(directory):
    image = Image.open(run_demo(directory).figure_path)
    save_image("recognition", image.crop((0, 0, image.width, DEMO_SPLIT_ROW)))
    save_image("synergies", image.crop((0, DEMO_SPLIT_ROW, *image.size)))


def draw_cohort(directory):
    study = directory / "walking"
    write_walking_study(study)
    controls = synergies.prepare(study / "controls.csv", muscles=study / "muscles.csv")
    save_figure("cohort", synergies.cohort(controls.people).plot(), directory)


def draw_manifolds(directory):
    figure = Figure((10, 3.2))
    readout_by_module = {"direction": "direction", "velocity": "direction", "salience": "x"}
    for index, (name, readout) in enumerate(readout_by_module.items(), start=1):
        module = shipped(name)
        stimuli = reconstruct_task(module).stimuli(np.random.default_rng(0), 150, 40)
        states = module.compute_states(stimuli.frames)
        classes = stimuli.targets[readout][:, 2:]  # Motion shows only after two frames.
        points = fit_manifold(states, stimuli.targets).project_states(states[:, 2:][classes >= 0])
        axes = figure.add_subplot(1, 3, index, projection="3d")
        axes.scatter(*points.T, c=classes[classes >= 0], cmap="hsv", s=2, linewidths=0)
        axes.set(title=f"{name}, coloured by {readout}", xticks=[], yticks=[], zticks=[])
        axes.set_aspect("equal")
    save_figure("manifolds", figure, directory)


def draw_app(directory):
    from playwright.sync_api import sync_playwright

    project = directory / "kineme-project"
    command = [Path(sys.executable).with_name("kineme"), "app", project, "--no-browser"]
    with (
        sync_playwright() as playwright,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
            )
            page = browser.new_page()
            page.set_default_timeout(TIMEOUT_MS)
            page.goto(server.stdout.readline().strip())
            capture_screenshots(page, project)
        finally:
            server.terminate()


def capture_screenshots(page, project):
    def click(role, name):
        page.get_by_role(role, name=name, exact=True).last.click()

    def save_screenshot(name):
        page.screenshot(path=project / "screenshot.png")
        save_image(name, Image.open(project / "screenshot.png"))

    click("button", "Try the sample project")
    page.get_by_text("The sample project is ready").first.wait_for()
    click("link", "Sessions")
    write_figure_video(project.parent / "squats.mp4", ["squat"] * 5, figure_index=1)
    page.set_viewport_size({"width": 1400, "height": 860})
    page.locator("input[type=file]").set_input_files(project.parent / "squats.mp4")
    page.get_by_label("Title").fill("Squats")
    page.get_by_label("Person").fill("Figure 2")
    click("button", "Measure")
    page.wait_for_function("() => document.querySelector('video')?.readyState > 0")
    click("button", "Go to repetition 2")
    page.evaluate("scrollTo(0, 0)")
    page.wait_for_timeout(8000)  # Until the notifications have gone.
    save_screenshot("sessions")

    page.set_viewport_size({"width": 1100, "height": 620})
    click("link", "Training")
    page.locator("[data-key=train]").click()
    click("link", "Try it live")
    page.get_by_label("Measure the session afterwards").uncheck()
    page.wait_for_timeout(8000)
    click("button", "Play the sample video")
    page.locator(".scoreboard").get_by_text("3", exact=True).first.wait_for()
    page.wait_for_timeout(600)  # Until the next squat is under way.
    save_screenshot("app")


DRAW_FUNCTIONS = {
    "angles": draw_angles,
    "demo": draw_demo,
    "cohort": draw_cohort,
    "manifolds": draw_manifolds,
    "app": draw_app,
}

if __name__ == "__main__":
    for picture_name in sys.argv[1:] or DRAW_FUNCTIONS:
        with tempfile.TemporaryDirectory() as temporary_directory, use_figure_style():
            DRAW_FUNCTIONS[picture_name](Path(temporary_directory))
