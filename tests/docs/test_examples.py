"""The examples in the docs run, and give the results that the docs describe."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from kineme import InputError, evaluate, read_dataset
from kineme.workflows.simulated_clips import write_gesture_study


def test_every_example_runs(run_page, page_path):
    run_page(page_path)


def test_demo_figure_matches_manual_images(run_page, request):
    actual = imread(run_page("README.md").directory / "kineme-demo/demo.png")
    expected = np.vstack(
        [
            imread(request.config.rootpath / f"docs/images/{name}.png")
            for name in ("recognition", "synergies")
        ]
    )
    assert np.abs(actual[..., :3] - expected[..., :3]).mean() < 0.03


def test_video_example_finds_repetitions(run_page):
    namespace = run_page("docs/video.md").namespace
    assert namespace["result"].count == 3
    assert namespace["dataset"]["range"].sel(angle="right_shoulder_elevation").size == 4


def test_write_gesture_study_rejects_existing_directory(tmp_path):
    with pytest.raises(InputError, match="already exists"):
        write_gesture_study(tmp_path)


def test_emg_example_recovers_ground_truth(run_page):
    directory = run_page("docs/emg.md").directory
    table = pd.read_csv(directory / "cohort/reference.csv", index_col="subject")
    change_counts = table.loc[["intact", "merged", "fractionated"], ["merged", "fractionated"]]
    assert change_counts.values.tolist() == [[0, 0], [1, 0], [0, 2]]
    assert table.loc["merged", "walk_dmc"] < 80
    assert table[table["group"] == "controls"]["preserved"].tolist() == [4] * 6
    assert "<svg" in (directory / "cohort/clusters_controls.svg").read_text()
    settings = json.loads((directory / "envelopes/controls.settings.json").read_text())
    assert settings["settings"]["low_pass_hz"] == 20


def test_emg_example_output_contains_no_absolute_path(run_page):
    directory = run_page("docs/emg.md").directory
    output_paths = [*(directory / "cohort").iterdir(), *(directory / "envelopes").iterdir()]
    assert len(output_paths) > 15
    assert not [path for path in output_paths if bytes(directory) in path.read_bytes()]


def write_ring_clips(directory):
    """Write event clips of an expanding or contracting ring, independently of the guide's code."""
    rng, event_count = np.random.default_rng(0), 30_000
    for label, radii in {"towards": (8, 56), "away": (56, 8)}.items():
        (directory / label).mkdir(parents=True)
        for index in range(5):
            time, angle = np.sort(rng.random(event_count)), rng.uniform(0, 2 * np.pi, event_count)
            radius = np.interp(time, (0, 1), radii) + rng.uniform(-4, 4, event_count)
            x, y = 62 + index + radius * np.cos(angle), 62 + index + radius * np.sin(angle)
            events = {"t": time * 900_000, "x": x.clip(0, 127), "y": y.clip(0, 127), "p": angle > 3}
            columns = {name: values.astype(int) for name, values in events.items()}
            np.savez(directory / label / f"{index}.npz", **columns)


def test_custom_module_of_guide_learns_and_transfers(run_page, run_cli, tmp_path, monkeypatch):
    guide = run_page("docs/modules.md")
    assert guide.namespace["module"].settings["scores"]["looming accuracy"] > 0.85
    monkeypatch.chdir(guide.directory)
    write_ring_clips(tmp_path)
    evaluation = evaluate(read_dataset(tmp_path), recipe=guide.namespace["recipe"])
    assert evaluation.result(None, descriptors=["looming"]).accuracy >= 0.9

    command = ("modules", "analyze", "looming.safetensors")
    result = run_cli(
        *command, "--stimuli", "looming.py:looming_stimuli", "--json", "--clips", 100,
        "--data", tmp_path, "--cnn", "--folds", 1,
    )  # fmt: skip
    summary = json.loads(result.out)
    assert summary["accuracy"]["looming"] > 0.85 > summary["untrained"]["accuracy"]["looming"]
    assert "own looming" in summary["transfer"]["cluster_agreement"]
    assert summary["transfer"]["decoding"]["3D CNN"]["taught_clean"]["clean"] == 1
    assert "no generalisation map" in result.err
    result_without_stimuli = run_cli(*command)
    assert result_without_stimuli.code == 2
    assert "--stimuli" in result_without_stimuli.err

    lines = run_cli("predict", "looming.kineme", "clips", "--json").out.splitlines()
    assert [row for row in map(json.loads, lines) if row["label"] not in row["path"]] == []
    assert len(lines) == 15
