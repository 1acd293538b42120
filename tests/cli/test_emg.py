import json
import re
import threading
import time
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from kineme import synergies
from kineme.io.emg import Channel, Emg, Event
from kineme.io.targets import write_targets
from kineme.report.synergies.cohort_tables import build_cohort_rows
from kineme.report.synergies.quality import write_prepared
from kineme.runtime.parallel import spread
from kineme.simulate.reaching import make_ring_targets, simulate_reaching
from kineme.synergies.hals import run_hals
from kineme.synergies.solver import FactorizationProblem
from kineme.workflows.synergy_walking import write_walking_study


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    write_walking_study(directory / "walking", controls=2)
    return directory


def test_prepare_matches_library_and_overwrites_nothing(run_cli, study_directory, tmp_path):
    raw, events = (
        study_directory / "walking/raw/C1.csv",
        study_directory / "walking/raw/C1_events.csv",
    )
    command = ("synergies", "prepare", raw, "--events", events, "--low-pass", 9, "-o")
    assert "low-pass filtered at 9 Hz" in run_cli(*command, tmp_path / "out.csv").out
    expected = synergies.prepare(raw, events=events, low_pass_hz=9).envelopes
    np.testing.assert_allclose(synergies.read_envelopes(tmp_path / "out.csv"), expected, atol=1e-6)
    assert "--force" in run_cli(*command, tmp_path / "out.csv").err
    onto_input = run_cli(
        "synergies", "prepare", study_directory / "walking/controls.csv", "-o", events, "--force"
    )
    assert (onto_input.code, "is an input" in onto_input.err) == (2, True)


def test_sessions_are_not_pooled_and_names_are_escaped(run_cli, study_directory, tmp_path):
    raw = study_directory / "walking/raw"
    (tmp_path / "study.csv").write_text(
        "path,subject,session,events,exclude\n"
        f"{raw}/C1.csv,=<b>,pre,{raw}/C1_events.csv,EMG 2; cycle 1\n"
        f"{raw}/C2.csv,=<b>,post,{raw}/C2_events.csv,\n"
    )
    assert (
        run_cli("synergies", "prepare", tmp_path / "study.csv", "-o", tmp_path / "e.csv").code == 0
    )
    people = synergies.read_people([tmp_path / "e.csv"])
    assert {name: emg.sizes["trial"] for name, emg in people.items()} == {
        "=<b>/post": 8,
        "=<b>/pre": 7,
    }
    assert np.isnan(people["=<b>/pre"].sel(muscle="EMG 2")).all()
    assert run_cli("synergies", "cohort", tmp_path / "e.csv", "--rank", 4, "-o", tmp_path).code == 0
    for page in ("e.quality.html", "report.html"):
        assert "=&lt;b&gt;" in (tmp_path / page).read_text()
    for table in ("e.csv", "weights.csv"):
        assert pd.read_csv(tmp_path / table)["subject"][0].startswith("'=")


def test_every_file_after_reference_is_a_control(run_cli, tmp_path):
    paths = [tmp_path / f"{name}.csv" for name in "abc"]
    for seed, path in enumerate(paths):
        simulation = simulate_reaching(
            make_ring_targets(4), modules=2, muscles=5, samples=10, seed=seed
        )
        synergies.write_envelopes(path, simulation.envelopes)
    write_targets(tmp_path / "targets.csv", simulation.targets)
    run = run_cli(
        "synergies", "cohort", paths[0], "--reference", *paths[1:], "--targets",
        tmp_path / "targets.csv", "--rank", 2, "--starts", 1, "-o", tmp_path / "out", "--json",
    )  # fmt: skip
    groups = [(row["subject"], row["group"]) for row in json.loads(run.out)["people"]]
    assert groups == [("a", "patients"), ("b", "controls"), ("c", "controls")]
    paired = pd.read_csv(tmp_path / "out/paired_differences.csv")
    assert len(paired.query("group == 'controls' and measure == 'r2' and low <= high")) == 6


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_prepare_output_is_independent_of_core_count(run_cli, study_directory, tmp_path):
    command = ("synergies", "prepare", study_directory / "walking/patients.csv")
    for jobs in "13":
        assert run_cli(*command, "-o", tmp_path / jobs / "e.csv", "--jobs", jobs).code == 0
    assert read_files(tmp_path / "1") == read_files(tmp_path / "3")


def test_quality_page_draws_bursts_at_their_times(tmp_path):
    values = np.random.default_rng(0).normal(size=(2, 10_000))
    values[0, 2000:2400] *= 30
    values[1, 7000:7400] *= 30
    values[1, 4000:5000] = np.nan
    channels = tuple(
        Channel(n, v, 1000, start_s=5) for n, v in zip(("ta", "so<"), values, strict=True)
    )
    events = [Event(time_s, "touchdown") for time_s in (6, 10, 14)]
    page = write_prepared(tmp_path / "e.csv", synergies.prepare(Emg(channels), events=events))
    svg = ElementTree.fromstring(re.search("<svg.*?</svg>", page.read_text(), re.DOTALL)[0])
    ticks = {text.text: float(text.get("x")) for text in svg.iter("text")}
    lines = svg.findall("path[@class='envelope']")
    for row, (line, burst) in enumerate(zip(lines, ("7 s", "12 s"), strict=True)):
        x_scale, _, _, y_scale, left, top = map(float, line.get("transform")[7:-1].split())
        points = []
        for x, y, steps in re.findall(r"M(\d+) (-?\d+)l0 0([^M]*)", line.get("d")):
            moves = np.reshape(re.findall(r"-?\d+", steps), (-1, 2)).astype(int)
            points.append(np.array([int(x), int(y)]) + moves.cumsum(axis=0))
        assert len(points) == 1 + row
        x, y = (np.vstack(points) * (x_scale, y_scale) + (left, top)).T
        assert 0 < x[y.argmin()] - ticks[burst] < 0.4 * (ticks["7 s"] - ticks["6 s"])
        assert 36 * row < y.min() < 36 * row + 2
    assert "so<" in ticks


@pytest.fixture
def reaching_inputs(tmp_path):
    for seed in range(8):
        simulation = simulate_reaching(
            make_ring_targets(4), modules=2, muscles=5, samples=10, seed=seed
        )
        synergies.write_envelopes(tmp_path / f"people/{seed}.csv", simulation.envelopes)
    write_targets(tmp_path / "targets.csv", simulation.targets)
    return tmp_path / "people", tmp_path / "targets.csv"


def test_cohort_output_is_independent_of_cores_and_cluster(
    run_cli, reaching_inputs, cluster, tmp_path
):
    envelope_directory, targets_path = reaching_inputs
    command = ("synergies", "cohort", envelope_directory, "--targets", targets_path, "--starts", 2)
    backends = [("--jobs", 1), ("--jobs", 3), ("--scheduler", cluster.address)]
    for number, backend in enumerate(backends):
        assert run_cli(*command, *backend, "-o", tmp_path / str(number)).code == 0
        assert read_files(tmp_path / str(number)) == read_files(tmp_path / "0")
    rejected = run_cli(*command, *backends[2], "--rank", 30, "-o", tmp_path / "rejected")
    assert (rejected.code, "rank 30 is too high" in rejected.err) == (2, True)


def test_cohort_survives_a_killed_worker(reaching_inputs, cluster, monkeypatch):
    envelope_directory, targets_path = reaching_inputs

    def kill_first_worker(stage, done, total):
        if done == 1:
            cluster.workers[0].kill()

    people, targets = (
        synergies.read_people([envelope_directory]),
        synergies.read_targets(targets_path),
    )
    local_result = synergies.cohort(people, targets=targets)
    monkeypatch.delattr(FactorizationProblem, "solve")
    with spread(scheduler=cluster.address):
        cluster_result = synergies.cohort(people, targets=targets, progress=kill_first_worker)
    assert cluster.workers[0].wait(10) != 0
    assert build_cohort_rows(cluster_result) == build_cohort_rows(local_result)


@pytest.mark.parametrize("command", ["fit", "zero-shot", "predict", "cohort"])
def test_jobs_option_limits_concurrent_fits(
    run_cli, reaching_inputs, tmp_path, monkeypatch, command
):
    envelope_directory, targets_path = reaching_inputs
    active_threads, concurrency_samples = set(), []

    def count_concurrent_fits(*arguments):
        active_threads.add(threading.get_ident())
        time.sleep(0.0005)
        concurrency_samples.append(len(active_threads))
        active_threads.remove(threading.get_ident())
        return run_hals(*arguments)

    monkeypatch.setattr("kineme.synergies.solver.run_hals", count_concurrent_fits)
    monkeypatch.setattr("kineme.synergies.solver.MIN_THREADED_SIZE", 0)
    arguments = {
        "fit": (envelope_directory / "0.csv", "--targets", targets_path, "--max-rank", 3),
        "zero-shot": (envelope_directory / "0.csv", "--targets", targets_path, "--model", "cp"),
        "predict": (
            envelope_directory / "0.csv",
            "--targets",
            targets_path,
            "--at",
            "0,1",
            "--force",
        ),
        "cohort": (envelope_directory, "--force"),
    }[command]
    output = ("-o", tmp_path / "out") if "--force" in arguments else ()
    for jobs in (1, 3):
        concurrency_samples.clear()
        assert run_cli("synergies", command, *arguments, *output, "--jobs", jobs).code == 0
        assert max(concurrency_samples) == jobs


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ((), "--events"),
        (("--onsets-from", "*", "--high-pass", 500), "--high-pass 500"),
        (("--delay", 48), "--delay 48"),
        (("--before", 0.2), "--preset reach"),
        (("--trigger", "EMG 1", "--onsets-from", "EMG 2"), "--onsets-from EMG 2"),
    ],
)
def test_prepare_errors_name_options(run_cli, study_directory, tmp_path, options, expected_text):
    recording = study_directory / "walking/raw/C1.csv"
    result = run_cli("synergies", "prepare", recording, *options, "-o", tmp_path / "e.csv")
    assert result.code == 2
    assert expected_text in result.err
