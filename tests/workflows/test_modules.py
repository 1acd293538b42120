"""Cancellation of the jobs on modules. tests/cli/test_modules.py checks their results."""

import threading

import pytest

from kineme import read_dataset
from kineme.progress import JobCancelledError
from kineme.workflows.baselines import configure_baseline, run_baseline
from kineme.workflows.modules import (
    analyze_module,
    load_analysis_target,
    plan_pretraining,
    pretrain_module,
)


@pytest.fixture
def cancel_arguments():
    """Keyword arguments that request a stop during the job's first progress report."""
    stop_event = threading.Event()
    return {"progress": lambda *_: stop_event.set(), "stop_event": stop_event}


def test_cancelled_pretraining_writes_no_module(tmp_path, cancel_arguments):
    plan = plan_pretraining("tile", tmp_path / "tile.safetensors", steps=5)
    with pytest.raises(JobCancelledError):
        pretrain_module(plan, device="cpu", **cancel_arguments)
    assert not plan.output_path.exists()


def test_cancelled_analysis_writes_no_report(tmp_path, cancel_arguments):
    target = load_analysis_target("tile")
    with pytest.raises(JobCancelledError):
        analyze_module(target, report=tmp_path / "tile.html", clips=20, **cancel_arguments)
    assert not list(tmp_path.iterdir())


def test_stop_event_cancels_baseline(simulated_clips, cancel_arguments):
    baseline = configure_baseline("rnn", width=16, frames=4, epochs=1)
    with pytest.raises(JobCancelledError):
        run_baseline(baseline, read_dataset(simulated_clips / "events/new"), **cancel_arguments)
