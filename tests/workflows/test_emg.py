import json
import threading

import pytest

from kineme.errors import InputError
from kineme.progress import JobCancelledError
from kineme.workflows.emg import analyze_cohort, prepare_recordings
from kineme.workflows.synergy_walking import write_walking_study


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("walking")
    write_walking_study(directory, controls=2)
    return directory


@pytest.fixture(scope="module")
def prepare_result(study_directory):
    return prepare_recordings([study_directory / "patients.csv"], study_directory / "out/e.csv")


def test_prepare_returns_written_paths_and_refuses_to_overwrite(study_directory, prepare_result):
    assert set(prepare_result.paths) == set((study_directory / "out").iterdir())
    assert list(prepare_result.prepared.people) == ["intact", "merged", "fractionated"]
    assert prepare_result.notes == []
    with pytest.raises(InputError, match="already exists"):
        prepare_recordings([study_directory / "patients.csv"], prepare_result.paths.table)


def test_settings_file_has_the_released_keys(study_directory, tmp_path):
    raw_directory = study_directory / "raw"
    manifest = tmp_path / "study.csv"
    manifest.write_text(
        "path,subject,session,side,condition,events,exclude\n"
        f"{raw_directory}/C1.csv,a,pre,left,slow,{raw_directory}/C1_events.csv,cycle 2\n"
    )
    result = prepare_recordings([manifest], tmp_path / "e.csv")
    record = json.loads(result.paths.settings.read_text())
    assert list(record) == ["kineme", "preset", "settings", "methods", "notes", "recordings"]
    assert list(record["settings"]) == [
        "cyclic", "high_pass_hz", "low_pass_hz", "samples", "normalise", "average", "order",
        "notch_hz", "delay_s", "before_s", "duration_s", "subtract_tonic", "keep_outliers",
        "event_names", "trigger", "onsets_from", "channels", "rate_hz", "axes", "cycles_from",
        "continuous", "window_s", "epoch_mean",
    ]  # fmt: skip
    expected_issue = {
        "what": "cycle 2",
        "kind": "events",
        "why": "the manifest excludes it",
        "dropped": True,
    }
    assert record["recordings"] == [
        {
            "file": "C1.csv",
            "subject": "a",
            "session": "pre",
            "side": "left",
            "condition": "slow",
            "muscles": [f"EMG {number}" for number in range(1, 11)],
            "kept": [1, 3, 4, 5, 6, 7, 8],
            "findings": [expected_issue],
            "notes": [],
            "left_out": {},
        }
    ]


def test_reference_files_select_the_reference_normalisation(study_directory, tmp_path):
    recording, events = study_directory / "raw/C1.csv", study_directory / "raw/C1_events.csv"
    result = prepare_recordings(
        [recording], tmp_path / "e.csv", events=events, references=[study_directory / "raw/C2.csv"]
    )
    assert result.prepared.settings.normalise == "reference"


def test_files_without_manifest_get_a_note_on_subjects(study_directory, tmp_path):
    recordings = [study_directory / "raw/C1.csv", study_directory / "raw/C2.csv"]
    result = prepare_recordings(recordings, tmp_path / "e.csv", onsets_from="EMG 5")
    assert "`subject=`" in result.notes[0]


def test_cohort_reports_progress_and_returns_its_page(prepare_result, tmp_path):
    reports = []
    result = analyze_cohort(
        [prepare_result.paths.table],
        tmp_path,
        rank=3,
        starts=1,
        progress=lambda *report: reports.append(report),
    )
    assert reports[-1] == ("Fitting people", 3, 3)
    assert "fractionated" in result.page_path.read_text(encoding="utf-8")
    assert [row["rank"] for row in result.build_summary()["people"]] == ["3"] * 3


@pytest.mark.parametrize("job", [prepare_recordings, analyze_cohort])
@pytest.mark.parametrize("completed_count", [1, 3])
def test_cancelled_job_writes_nothing(
    study_directory, prepare_result, tmp_path, job, completed_count
):
    stop_event = threading.Event()

    def cancel_job(stage, done, total):
        if done == completed_count:
            stop_event.set()

    if job is prepare_recordings:
        input_path, options = study_directory / "patients.csv", {}
    else:
        input_path, options = prepare_result.paths.table, {"rank": 2, "starts": 1}
    with pytest.raises(JobCancelledError):
        job([input_path], tmp_path / "out", progress=cancel_job, stop_event=stop_event, **options)
    assert not list(tmp_path.iterdir())
