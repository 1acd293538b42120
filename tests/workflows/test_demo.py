import threading

import pytest

from kineme import synergies
from kineme.progress import JobCancelledError, ignore_progress
from kineme.workflows.demo import run_demo, run_synergy_demo


def test_synergy_demo_recovers_ground_truth(tmp_path):
    result = run_synergy_demo(tmp_path / "synergies", seed=0, progress=ignore_progress)
    assert result.rank == result.true_rank
    assert result.min_cosine > 0.98
    assert result.zero_shot_r2 > result.interpolation_r2
    assert result.new_target_r2 > 0.95
    assert result.report_path.read_text().count("<img") == 10
    assert synergies.read_envelopes(result.envelopes_path).shape == (12, 9, 50)


def test_stop_event_cancels_demo_before_training(tmp_path):
    stop_event = threading.Event()
    with pytest.raises(JobCancelledError):
        run_demo(tmp_path, progress=lambda *_: stop_event.set(), stop_event=stop_event)
    assert not list(tmp_path.rglob("*.kineme"))
