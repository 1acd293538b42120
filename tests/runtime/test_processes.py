"""Each script runs in a new interpreter, since threads of other tests would prevent a fork."""

import subprocess
import sys
import threading

import pytest

from kineme.runtime.processes import can_fork, run_in_background

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@needs_fork
def test_forks_give_the_features_and_errors_of_one_core(simulated_clips, tmp_path):
    script = """
import os, sys
from dataclasses import replace
from pathlib import Path
import numpy as np
from kineme import Clip, spread
from kineme.recognition.extraction import extract_features_batch
from kineme.recognition.pipeline import Pipeline
from kineme.recognition.recipes import MOTION

paths = sorted(Path(sys.argv[1]).glob("events/*/*/*.npz"))
clips = [*map(Clip, paths), Clip("missing.npz"), Clip(paths[3], end_s=1), Clip(paths[3], 99)]
pipeline = Pipeline.from_recipe(replace(MOTION, templates={}), clips[0].kind, None, None)
forks, results = [], []
os.register_at_fork(before=lambda: forks.append(1))
for jobs in (1, 2, 2):
    reports = []
    with spread(jobs):
        batch = extract_features_batch(pipeline, clips, lambda *report: reports.append(report))
    descriptors = {index: features.descriptors for index, features in batch.values.items()}
    results.append([descriptors, {i: str(error) for i, error in batch.errors.items()}, reports])
np.testing.assert_equal(results[1:], [results[0]] * 2)
assert (len(forks), list(batch.errors)) == (4, [20, 22])
"""
    subprocess.run([sys.executable, "-c", script, simulated_clips], check=True, cwd=tmp_path)


@needs_fork
def test_killed_worker_raises_and_killed_parent_leaves_no_worker():
    script = """
import os, signal, time
from kineme.runtime.processes import iterate_in_forks

try:
    list(iterate_in_forks(lambda item: os.kill(os.getpid(), signal.SIGKILL), [1, 2], 2))
except MemoryError as error:
    print(error, flush=True)
for _ in iterate_in_forks(time.sleep, [0, 600, 600], 2):
    os.kill(os.getpid(), signal.SIGKILL)
"""
    # The workers share standard output, so this returns only once they have all exited.
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (process.returncode, process.stdout) == (-9, b"a worker process was killed\n")


def test_another_thread_prevents_a_fork():
    results = []
    thread = threading.Thread(target=lambda: results.append(can_fork()))
    thread.start()
    thread.join()
    assert results == [False]


def test_background_function_runs_in_another_interpreter(tmp_path, monkeypatch):
    source = f"def write_marker(): open({str(tmp_path / 'a')!r}, 'w').close()"
    (tmp_path / "background_task.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with run_in_background(__import__("background_task").write_marker) as wait:
        assert wait() == 0
    assert (tmp_path / "a").exists()
