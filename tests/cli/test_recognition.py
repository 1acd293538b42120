"""The commands `train`, `predict` and `evaluate`."""

import csv
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from kineme.cli.main import main
from kineme.io.archive import read_archive, write_archive


@pytest.fixture(scope="module")
def model_path(simulated_clips, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "video.kineme"
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(simulated_clips / "video/taught"), "-o", str(path)])
    return path


@pytest.fixture
def data_directory(simulated_clips, tmp_path):
    """A writable copy of the training videos, without their manifest."""
    ignore = shutil.ignore_patterns("clips.csv")
    return shutil.copytree(simulated_clips / "video/taught", tmp_path / "data", ignore=ignore)


@pytest.fixture
def graded_model_path(run_cli, data_directory, tmp_path):
    """A model of the four movements as two exercises with two grades, from `data_directory`."""
    directions_by_label = {"wave": ("left", "right"), "circle": ("clockwise", "anticlockwise")}
    rows = [
        f"{label}_{direction}/figure{subject}.mp4,{label},{grade},{subject}"
        for label, directions in directions_by_label.items()
        for grade, direction in enumerate(directions)
        for subject in range(3)
    ]
    write_manifest(data_directory, "path,label,grade,subject", rows)
    run_cli("train", data_directory, "-o", tmp_path / "graded")
    return tmp_path / "graded"


def write_manifest(directory, header, rows):
    (directory / "clips.csv").write_text("\n".join([header, *rows]))


def parse_json_lines(result):
    return [json.loads(line) for line in result.out.splitlines()]


def get_test_clip(simulated_clips, kind):
    return next((simulated_clips / kind / "new").glob("*/*"))


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize("kind", ["video", "events"])
def test_train_then_predict_unseen_subjects(run_cli, simulated_clips, tmp_path, recipe, kind):
    data, model = simulated_clips / kind / "taught", tmp_path / "model"
    assert "12 clips of 4 classes" in run_cli("train", data, "-o", model, "--recipe", recipe).err
    clips = sorted((simulated_clips / kind / "new").glob("*/*"), reverse=True)
    rows = parse_json_lines(run_cli("predict", model, *clips, "--json"))
    assert [row["path"] for row in rows] == list(map(str, clips))
    is_correct = [row["label"] == clip.parent.name for row, clip in zip(rows, clips, strict=True)]
    assert np.mean(is_correct) >= (1 if recipe == "default" else 0.6)
    assert list(rows[0]) == [
        "path",
        "label",
        "grade",
        "confidence",
        "known",
        "probabilities",
        "grade_probabilities",
        "warnings",
    ]
    assert sum(rows[0]["probabilities"].values()) == pytest.approx(1)


def test_model_file_contains_no_paths_or_subject_names(model_path, simulated_clips):
    content = model_path.read_bytes()
    assert b"wave_left" in content
    assert not any(text in content for text in (b"figure0", b".mp4", simulated_clips.name.encode()))


def test_predict_imports_no_slow_library(model_path, simulated_clips):
    script = (
        "import atexit, sys; from kineme.cli.main import main;"
        "atexit.register(lambda: print(*sys.modules)); main(sys.argv[1:])"
    )
    clip = get_test_clip(simulated_clips, "video")
    command = [sys.executable, "-c", script, "predict", model_path, clip]
    modules = set(subprocess.check_output(command, text=True).split())
    assert "numba" in modules
    assert not modules & {"torch", "sklearn", "pandas", "xarray", "matplotlib"}


def test_closed_pipe_ends_command_without_traceback():
    command = [sys.executable, "-c", "from kineme.cli.main import main; main()", "cache"]
    read_end, write_end = os.pipe()
    os.close(read_end)
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    process = subprocess.run(command, stdout=write_end, stderr=subprocess.PIPE, env=environment)
    os.close(write_end)
    assert (process.returncode, process.stderr) == (1, b"")


def test_train_lists_all_bad_clips_and_skips_them_only_on_request(
    run_cli, data_directory, model_path, tmp_path
):
    valid_content = (data_directory / "wave_left/figure0.mp4").read_bytes()
    for name, content in {"empty": b"", "cut": valid_content[:2000], "text": b"hello"}.items():
        (data_directory / f"wave_left/{name}.mp4").write_bytes(content)
    output = shutil.copy(model_path, tmp_path / "model")
    result = run_cli("train", data_directory, "-o", output, "--force")
    assert result.code == 2
    assert all(text in result.err for text in ("empty.mp4", "cut.mp4", "text.mp4", "--skip-bad"))
    assert output.read_bytes() == model_path.read_bytes()
    result = run_cli("train", data_directory, "-o", output, "--force", "--skip-bad")
    assert (result.code, result.err.count("Skipped")) == (0, 3)


def test_outputs_and_inputs_are_not_overwritten(run_cli, simulated_clips, model_path):
    data = simulated_clips / "video/taught"
    assert "--force" in run_cli("train", data, "-o", model_path).err
    assert "is an input" in run_cli("train", data, "-o", data / "clips.csv", "--force").err
    assert "is an input" in run_cli("predict", model_path, data, "-o", model_path, "--force").err


def test_single_class_trains_but_is_not_evaluated(run_cli, data_directory, tmp_path):
    rows = ["wave_left/figure0.mp4,a", "wave_left/figure1.mp4,a"]
    write_manifest(data_directory, "path,label", rows)
    assert run_cli("train", data_directory / "clips.csv", "-o", tmp_path / "model").code == 0
    result = run_cli("evaluate", data_directory / "clips.csv")
    assert (result.code, "only one class" in result.err) == (2, True)


def test_train_warns_that_subject_directories_are_read_as_grades(run_cli, data_directory, tmp_path):
    for clip in list(data_directory.glob("*/*")):
        clip.with_suffix("").mkdir()
        clip.rename(clip.with_suffix("") / "clip.mp4")
    assert "read as grades" in run_cli("train", data_directory, "-o", tmp_path / "a").err
    result = run_cli("train", data_directory, "-o", tmp_path / "b", "--subject-from", "/([^/]+)/")
    assert "4 classes, from directories label/subject/clip" in result.err


def test_predict_continues_after_bad_clips(run_cli, simulated_clips, model_path):
    video, events = (get_test_clip(simulated_clips, kind) for kind in ("video", "events"))
    result = run_cli("predict", model_path, events, "missing.mp4", video, "--json")
    assert result.code == 2
    assert [row["path"] for row in parse_json_lines(result)] == [str(video)]
    assert f"{events}: is events, but the model is trained on video" in result.err
    assert "missing.mp4: no such file" in result.err


def test_predict_rejects_corrupt_or_newer_model(run_cli, model_path, tmp_path):
    (tmp_path / "truncated").write_bytes(model_path.read_bytes()[:-10])
    write_archive(tmp_path / "newer", "model", 99, *read_archive(model_path, "model", 99))
    assert "truncated: is damaged" in run_cli("predict", tmp_path / "truncated", "a.mp4").err
    assert "Upgrade kineme" in run_cli("predict", tmp_path / "newer", "a.mp4").err


def test_evaluate_holds_out_subjects_or_reports_that_they_are_unknown(run_cli, data_directory):
    options = ["--subject-from", r"figure\d", "--shots", "1,all", "--json"]
    output = json.loads(run_cli("evaluate", data_directory, *options).out)
    assert output["split"] == "each of 3 subjects left out in turn"
    assert [(row["shots"], row["splits"]) for row in output["results"]] == [(1, 24), ("all", 3)]
    assert output["results"][1]["accuracy"] > 0.9
    assert "subjects are not known" in run_cli("evaluate", data_directory).out


def test_evaluate_never_scores_subject_specific_labels(run_cli, data_directory):
    """Only leakage from the test set into training could predict these labels."""
    rows = [
        f"{clip.parent.name}/{clip.name},{clip.parent.name}{clip.stem},{clip.stem}"
        for clip in data_directory.glob("*/*")
    ]
    write_manifest(data_directory, "path,label,subject", rows)
    assert "no class is in both" in run_cli("evaluate", data_directory).err
    rows = [re.sub(r",wave_leftfigure\d", ",shared", row) for row in rows]
    write_manifest(data_directory, "path,label,subject", rows)
    result = run_cli("evaluate", data_directory, "--json")
    assert json.loads(result.out)["results"][0]["accuracy"] == 1 / 4
    assert "Counted wrong" in result.err


def test_evaluate_rejects_copy_of_training_clip_in_test_set(
    run_cli, simulated_clips, data_directory, tmp_path
):
    test_directory = shutil.copytree(simulated_clips / "video/new", tmp_path / "test")
    result = run_cli("evaluate", simulated_clips / "video/taught", "--test", test_directory)
    assert "2 other subjects" in result.out
    shutil.copy(data_directory / "wave_left/figure0.mp4", test_directory / "wave_left/figure3.mp4")
    result = run_cli("evaluate", data_directory, "--test", test_directory)
    assert (result.code, f"same recording as {data_directory}" in result.err) == (2, True)


def test_labels_are_escaped_in_report_and_table(run_cli, data_directory, tmp_path):
    label_by_directory = {"wave_left": "<b>$x$", "wave_right": "=1+1"}
    rows = [
        f"{clip},{label}"
        for directory, label in label_by_directory.items()
        for clip in (data_directory / directory).iterdir()
    ]
    rows.append(f"{data_directory}/circle_clockwise/figure0.mp4,singleton")
    write_manifest(data_directory, "path,label", rows)
    report, model, table = tmp_path / "report.html", tmp_path / "model", tmp_path / "labels.csv"
    options = ["--recipe", "paper", "--shots", "1,all", "--draws", "1"]
    assert run_cli("evaluate", data_directory, *options, "--report", report).code == 0
    page = report.read_text()
    assert all(text in page for text in ("static fusion", "Hebbian fusion", "figure0.mp4"))
    assert not any(text in page for text in ("<b>", str(tmp_path), 'src="http'))
    run_cli("train", data_directory, "-o", model)
    run_cli("predict", model, data_directory / "wave_right", "-o", table)
    with table.open() as file:
        assert {row["label"] for row in csv.DictReader(file)} == {"'=1+1"}


def test_add_to_writes_same_file_as_training_on_all_clips(
    run_cli, simulated_clips, data_directory, model_path, tmp_path
):
    shutil.rmtree(data_directory / "wave_left")
    (data_directory / "wave_right/figure1.mp4").unlink()
    base, updated = tmp_path / "base", tmp_path / "updated"
    run_cli("train", data_directory, "-o", base, "--subject-from", r"figure\d")
    result = run_cli("train", simulated_clips / "video/taught", "--add-to", base, "-o", updated)
    assert "already in the training set: 8" in result.err
    assert updated.read_bytes() == model_path.read_bytes()


@pytest.mark.usefixtures("graded_model_path")
def test_evaluate_reports_grade_metrics(run_cli, data_directory):
    (result,) = json.loads(run_cli("evaluate", data_directory, "--json").out)["results"]
    assert result["grade_accuracy_by_exercise"] == {"circle": 1, "wave": 1}
    assert (result["exercise_accuracy"], result["weighted_kappa"]) == (1, 1)
    last_line = run_cli("evaluate", data_directory).out.splitlines()[-1]
    assert last_line.split() == ["all", "100.0%", "0.0%", "3", "100.0%", "100.0%", "1.00"]


def test_label_side_and_manifest_control_grading(
    run_cli, graded_model_path, simulated_clips, tmp_path
):
    clip = simulated_clips / "video/new/wave_left/figure3.mp4"

    def predict_classes(*arguments):
        rows = parse_json_lines(run_cli("predict", graded_model_path, *arguments, "--json"))
        return [(row["label"], row["grade"]) for row in rows]

    assert predict_classes(clip) == [("wave", "0")]
    assert predict_classes(clip, "--side", "left") == [("wave", "1")]
    assert predict_classes(clip, "--label", "circle")[0][0] == "circle"
    write_manifest(tmp_path, "path,label,side", [f"{clip},circle,", f"{clip},wave,left"])
    assert [label for label, _ in predict_classes(tmp_path / "clips.csv")] == ["circle", "wave"]
    result = run_cli("predict", graded_model_path, clip, "--label", "x")
    assert "Use one of circle, wave" in result.err


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_explain_identifies_nearest_training_clip(run_cli, data_directory, tmp_path, recipe):
    clip, model = data_directory / "wave_left/figure1.mp4", tmp_path / "model"
    run_cli("train", data_directory, "-o", model, "--recipe", recipe)
    assert run_cli("predict", model, clip, "--explain", tmp_path / "page.html").code == 0
    page = (tmp_path / "page.html").read_text()
    assert hashlib.sha256(clip.read_bytes()).hexdigest()[:12] in page
    assert (page.count("<img"), str(tmp_path) in page) == (3, False)


def test_evaluate_ignores_subject_case_and_accepts_either_label_of_a_clip(run_cli, data_directory):
    rows = []
    for index, clip in enumerate(sorted(data_directory.glob("*/*"))):
        subject = clip.stem.upper() if index % 2 else clip.stem
        rows.append(f"{clip.parent.name}/{clip.name},{clip.parent.name},{subject}")
    rows += [row.replace(",wave_left,", ",alias,") for row in rows if ",wave_left," in row]
    write_manifest(data_directory, "path,label,subject", rows)
    output = json.loads(run_cli("evaluate", data_directory, "--json").out)
    assert output["split"] == "each of 3 subjects left out in turn"
    assert output["results"][0]["accuracy"] == 1


def test_unknown_label_in_manifest_fails_only_its_row(
    run_cli, graded_model_path, simulated_clips, tmp_path
):
    clip = simulated_clips / "video/new/wave_left/figure3.mp4"
    write_manifest(tmp_path, "path,label", [f"{clip},jump", f"{clip},Wave"])
    result = run_cli("predict", graded_model_path, tmp_path / "clips.csv", "--json")
    assert (result.code, [row["label"] for row in parse_json_lines(result)]) == (2, ["wave"])
    assert f"{clip}: 'jump' is not a label of the model" in result.err
