import threading
from functools import partial

import numpy as np
import pytest

from kineme import synergies
from kineme.io.targets import write_targets
from kineme.progress import JobCancelledError
from kineme.simulate.reaching import make_ring_targets, simulate_reaching
from kineme.workflows.synergies import evaluate_zero_shot, fit_synergies, predict_envelopes


@pytest.fixture
def input_paths(tmp_path):
    truth = simulate_reaching(make_ring_targets(5), modules=2, muscles=4, samples=15)
    paths = tmp_path / "emg.csv", tmp_path / "targets.csv"
    synergies.write_envelopes(paths[0], truth.envelopes)
    write_targets(paths[1], truth.targets)
    return paths


def test_predict_envelopes_returns_what_it_writes(input_paths, tmp_path):
    result = predict_envelopes(*input_paths, (0.5, 0.5), tmp_path / "new.csv")
    written = synergies.read_envelopes(result.output_path)
    np.testing.assert_allclose(written.values, result.prediction.envelopes.values, rtol=1e-5)
    assert result.figure_path == tmp_path / "new.svg"
    assert result.figure_path.exists()


@pytest.mark.parametrize("job_name", ["fit", "zero-shot", "predict"])
def test_stop_event_cancels_job_before_any_output(input_paths, tmp_path, job_name):
    run_job = {
        "fit": partial(fit_synergies, input_paths[0], None, tmp_path / "out"),
        "zero-shot": partial(evaluate_zero_shot, *input_paths),
        "predict": partial(predict_envelopes, *input_paths, (0.5, 0.5), tmp_path / "new.csv"),
    }[job_name]
    stop_event = threading.Event()
    with pytest.raises(JobCancelledError):
        run_job(progress=lambda stage, done, total: stop_event.set(), stop_event=stop_event)
    assert set(tmp_path.iterdir()) == set(input_paths)
