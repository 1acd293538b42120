"""The train, predict and evaluate jobs, called without the command line."""

import threading
from collections import Counter

import pytest

from kineme import InputError, read_dataset
from kineme.progress import JobCancelledError
from kineme.recognition.pipeline import Pipeline
from kineme.workflows.recognition import run_evaluation, run_prediction, run_training


@pytest.fixture(scope="module")
def training_dataset(simulated_clips):
    return read_dataset(simulated_clips / "events/taught")


@pytest.fixture(scope="module")
def model_path(training_dataset, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "events.kineme"
    run_training(training_dataset, path)
    return path


def test_prediction_returns_predictions_and_errors_and_prints_nothing(
    model_path, simulated_clips, tmp_path, capsys
):
    input_paths = [tmp_path / "missing.npz", simulated_clips / "events/new"]
    result = run_prediction(model_path, input_paths, table_path=tmp_path / "labels.csv")
    assert len(result.predictions) == 8
    assert all(prediction.label == clip.path.parent.name for clip, prediction in result.predictions)
    assert [error.source for error in result.errors] == [tmp_path / "missing.npz"]
    header, *rows = (tmp_path / "labels.csv").read_text("utf-8-sig").splitlines()
    assert (header, len(rows)) == ("path,label,grade,confidence,known,warnings", 8)
    assert capsys.readouterr() == ("", "")


def test_explanation_processes_each_clip_once(model_path, simulated_clips, tmp_path, monkeypatch):
    paths = sorted(simulated_clips.glob("events/new/wave_left/*"))
    process_clip, processed_paths = Pipeline.process_clip, []

    def record_call(pipeline, clip, reader):
        processed_paths.append(clip.path)
        return process_clip(pipeline, clip, reader)

    monkeypatch.setattr(Pipeline, "process_clip", record_call)
    result = run_prediction(model_path, paths, explanation_path=tmp_path / "explanation.html")
    assert Counter(processed_paths) == dict.fromkeys(paths, 1)
    assert len(result.predictions) == (tmp_path / "explanation.html").read_text().count("<h2>") == 2


@pytest.mark.parametrize("job_name", ["train", "predict", "evaluate"])
@pytest.mark.parametrize("stop_count", [1, 12], ids=["first clip", "last clip"])
def test_stop_event_cancels_job_before_it_writes(
    training_dataset, model_path, simulated_clips, tmp_path, job_name, stop_count
):
    stop_event, output_path = threading.Event(), tmp_path / "output"

    def request_stop(stage, done, total):
        if done == stop_count:
            stop_event.set()

    options = {"progress": request_stop, "stop_event": stop_event}
    input_paths = [simulated_clips / "events/taught"]
    jobs = {
        "train": lambda: run_training(training_dataset, output_path, **options),
        "predict": lambda: run_prediction(
            model_path, input_paths, table_path=output_path, **options
        ),
        "evaluate": lambda: run_evaluation(training_dataset, report_path=output_path, **options),
    }
    with pytest.raises(JobCancelledError):
        jobs[job_name]()
    assert not list(tmp_path.iterdir())


def test_conflicting_arguments_are_rejected(
    training_dataset, model_path, simulated_clips, tmp_path
):
    output_path, input_paths = tmp_path / "output", [simulated_clips / "events/new"]
    with pytest.raises(InputError, match="Omit `recipe=`"):
        run_training(training_dataset, output_path, add_to=model_path, recipe="paper")
    with pytest.raises(InputError, match="trained without grades"):
        run_prediction(model_path, input_paths, label="wave_left")
    with pytest.raises(InputError, match="both the table and the explanation"):
        run_prediction(
            model_path, input_paths, table_path=output_path, explanation_path=output_path
        )
    with pytest.raises(InputError, match="at most 30 clips, but there are 32"):
        run_prediction(model_path, input_paths * 4, explanation_path=output_path)
    with pytest.raises(InputError, match="needs the recipe paper"):
        run_evaluation(training_dataset, paper_tables=True)
    with pytest.raises(InputError, match="shots is empty"):
        run_evaluation(training_dataset, shots=[])
    assert not list(tmp_path.iterdir())
