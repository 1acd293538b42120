import base64
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from kineme import synergies
from kineme.io.targets import write_targets
from kineme.simulate.reaching import make_ring_targets, simulate_reaching, simulate_signed_trials

MUSCLES = ["<b>biceps</b>", "=SUM(A1)", "$q^$", "_triceps", "épaule"]
FAST_OPTIONS = ("--max-rank", 4, "--starts", 2)


@pytest.fixture
def input_paths(tmp_path):
    truth = simulate_reaching(make_ring_targets(6), modules=2, muscles=5, samples=20)
    paths = tmp_path / "emg.csv", tmp_path / "targets.csv"
    synergies.write_envelopes(paths[0], truth.envelopes.assign_coords(muscle=MUSCLES))
    write_targets(paths[1], truth.targets)
    return paths


def test_fit_json_matches_library_result(run_cli, input_paths):
    run = run_cli("synergies", "fit", input_paths[0], "--model", "all", "--rank", "3,2", "--json")
    results = json.loads(run.out)
    assert [result["rank"] for result in results] == [3, 3, 2, [3, 2]]
    fit = synergies.fit(synergies.read_envelopes(input_paths[0]), "temporal", 2)
    expected = {"model": "temporal", "r2": fit.r2, "vaf": fit.vaf, "parameters": 2 * (30 + 20)}
    assert results[2].items() >= expected.items()


def test_output_escapes_names_and_requires_force_to_replace(run_cli, input_paths, tmp_path):
    directory = tmp_path / "out"
    command = ("synergies", "fit", input_paths[0], "-o", directory, *FAST_OPTIONS)
    assert run_cli(*command, "--targets", input_paths[1]).code == 0
    fit = synergies.load(directory / "cp.synergies")
    weights = pd.read_csv(directory / "spatial_modules.csv")
    assert weights["muscle"][:5].tolist() == [name.replace("=", "'=") for name in MUSCLES]
    np.testing.assert_allclose(weights["weight"], fit.spatial.values.ravel())
    gains = pd.read_csv(directory / "coefficients_cp.csv").set_index(["condition", "module"])
    assert gains["coefficient"]["t3", 2] == pytest.approx(fit.coefficients.values[2, 1])
    assert len(pd.read_csv(directory / "zero_shot.csv")) == 8

    page = (directory / "report.html").read_text()
    figures = [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)', page)]
    assert len(figures) == page.count("<img") == 7
    assert all(name in figures[1] for name in ("&lt;b&gt;biceps", "$q^$", "épaule", "t6"))
    assert str(tmp_path) not in page + "".join(figures)

    rejected = run_cli(*command)
    assert (rejected.code, "--force" in rejected.err) == (2, True)
    assert (directory / "report.html").read_text() == page
    assert run_cli(*command, "--force").code == 0
    assert not (directory / "zero_shot.csv").exists()


def test_force_removes_stale_outputs_and_preserves_user_files(run_cli, input_paths, tmp_path):
    other = shutil.copy(input_paths[0], tmp_path / "other.csv")
    user_files = {
        "notes.txt": "mine",
        "reference.svg": "<svg/>",
        "changes.csv": "date,change\n",
        "temporal.synergies": "not a fit",
        "coefficients_temporal.csv": "a,b\n",
    }
    reused_directory = tmp_path / "used"
    reused_directory.mkdir()
    for name, text in user_files.items():
        (reused_directory / name).write_text(text)
    runs = [
        ("fit", input_paths[0], "--model", "cp"),
        ("fit", input_paths[0], "--model", "spatial"),
        ("cohort", input_paths[0], other, "--model", "all"),
        ("cohort", input_paths[0], other),
        ("fit", input_paths[0]),
    ]
    for index, run in enumerate(runs):
        fresh_directory = tmp_path / str(index)
        for directory in (reused_directory, fresh_directory):
            assert run_cli("synergies", *run, *FAST_OPTIONS, "-o", directory, "--force").code == 0
        assert {path.name for path in reused_directory.iterdir()} == {
            p.name for p in fresh_directory.iterdir()
        } | {*user_files}
        assert {name: (reused_directory / name).read_text() for name in user_files} == user_files


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("fit", "muscles.csv"),
        ("fit", "report.html"),
        ("fit", "ranks.pdf"),
        ("cohort", "people.csv"),
        ("cohort", "report.html"),
    ],
)
def test_force_rejects_user_file_with_result_name(run_cli, input_paths, tmp_path, command, name):
    inputs = [input_paths[0]]
    if command == "cohort":
        inputs.append(shutil.copy(input_paths[0], tmp_path / "other.csv"))
    user_file = tmp_path / "used" / name
    user_file.parent.mkdir()
    user_file.write_text("sensor,muscle\n")
    rejected = run_cli(
        "synergies", command, *inputs, *FAST_OPTIONS, "-o", user_file.parent, "--force"
    )
    assert (rejected.code, name in rejected.err) == (2, True)
    assert (list(user_file.parent.iterdir()), user_file.read_text()) == (
        [user_file],
        "sensor,muscle\n",
    )


def test_zero_shot_lists_every_method(run_cli, input_paths):
    run = run_cli(
        "synergies", "zero-shot", input_paths[0], "--targets", input_paths[1], "--rank", 2, "--json"
    )
    scores = {score["method"]: score for score in json.loads(run.out)}
    assert len(scores) == 1 + 3 + 4 * 4
    assert scores["default"]["r2"] > scores["baseline/mean"]["r2"] + 0.2
    assert list(scores["cp/rbf"]["r2_by_condition"]) == [f"t{n}" for n in range(1, 7)]


def test_predict_writes_envelopes_and_figure(run_cli, input_paths, tmp_path):
    command = (
        "synergies",
        "predict",
        input_paths[0],
        "--targets",
        input_paths[1],
        "--at",
        "-2,0.5",
    )
    run = run_cli(*command, "-o", tmp_path / "new.csv", "--json")
    assert json.loads(run.out)[0]["extrapolates"]
    assert "Extrapolating" in run.err
    written = synergies.read_envelopes(tmp_path / "new.csv")
    assert (written.shape, written["muscle"].values.tolist()) == ((5, 1, 20), MUSCLES)
    assert "90% band" in (tmp_path / "new.svg").read_text()

    far = run_cli(*command, "--at", "1e308,1", "-o", tmp_path / "far.csv")
    assert (far.code, "coordinate 1e+308 is not" in far.err) == (2, True)

    before = input_paths[0].read_bytes()
    assert "is an input" in run_cli(*command, "-o", input_paths[0], "--force").err
    assert input_paths[0].read_bytes() == before


def test_invalid_input_names_file_and_writes_nothing(run_cli, input_paths, tmp_path):
    emg = synergies.read_envelopes(input_paths[0])
    synergies.write_envelopes(input_paths[0], emg - emg.mean())
    run = run_cli("synergies", "fit", input_paths[0], "-o", tmp_path / "out", "--json")
    assert (run.code, run.out) == (2, "")
    assert "emg.csv: found negative values" in run.err
    assert not (tmp_path / "out").exists()


def test_signed_angles_with_gaps_need_and_fit_mixed_matrix(run_cli, tmp_path):
    truth = simulate_signed_trials(modules=2, muscles=4, samples=20, repeats=1)
    names = ["left_knee_flexion", "right_hip_flexion", "left_elbow_flexion", "trunk_inclination"]
    angles = pd.DataFrame(50 * truth.envelopes.values.reshape(4, -1).T, columns=names)
    angles.iloc[30:35, 1] = np.nan
    angles.set_axis(np.arange(160) / 30).to_csv(tmp_path / "angles.csv", index_label="time")
    command = ("synergies", "fit", tmp_path / "angles.csv", "--rank", 2, "-o", tmp_path / "out")
    assert run_cli(*command).code == 2
    run = run_cli(*command, "--model", "mixed-matrix", "--bootstrap", 40)
    assert ", ".join(names) in run.err
    fit = synergies.load(tmp_path / "out/mixed-matrix.synergies")
    assert synergies.match_modules(truth.modules, fit.spatial)[2].min() > 0.98
    intervals = pd.read_csv(tmp_path / "out/spatial_intervals.csv")
    np.testing.assert_allclose(intervals["upper"], fit.get_interval().values[1].ravel())
    assert (tmp_path / "out/modules_mixed-matrix.pdf").read_bytes().startswith(b"%PDF")
    assert "Scano" in (tmp_path / "out/methods.txt").read_text()


def test_time_varying_output_has_delays(run_cli, input_paths, tmp_path):
    options = ("--model", "time-varying", "--duration", 0.4, *FAST_OPTIONS)
    run = run_cli("synergies", "fit", input_paths[0], "-o", tmp_path / "out", *options)
    assert "vaf-muscle" in run.out
    fit = synergies.load(tmp_path / "out/time-varying.synergies")
    assert fit.spatiotemporal.sizes["lag"] == 8
    assert (
        pd.read_csv(tmp_path / "out/delays.csv")["delay"].tolist()
        == fit.delays.values.ravel().tolist()
    )


def test_one_value_per_trial_is_fitted_and_unused_target_is_named(run_cli, input_paths, tmp_path):
    emg = synergies.read_envelopes(input_paths[0])[:, :5]
    table = pd.DataFrame(emg.values.mean(axis=2).T, columns=list("abcde"))
    table.assign(condition=emg["condition"]).to_csv(input_paths[0], index=False)
    options = ("--model", "all", "--rank", 2, "--targets", input_paths[1], "--json")
    run = run_cli("synergies", "fit", input_paths[0], *options)
    assert [fit["model"] for fit in json.loads(run.out)] == ["cp", "spatial", "space-by-time"]
    assert "temporal model is left out" in run.err
    assert "Targets without trials are left out: t6" in run.err
