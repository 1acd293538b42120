import os
import subprocess
import sys
import threading
import time

import joblib
import pytest
import threadpoolctl

import kineme
from kineme import InputError
from kineme.progress import ignore_progress
from kineme.runtime.parallel import map_in_parallel


def get_library_thread_counts():
    return {library["num_threads"] for library in threadpoolctl.threadpool_info()}


def get_process_limits():
    return kineme.cores(), get_library_thread_counts(), dict(os.environ)


@pytest.mark.parametrize("jobs", [1, 3])
def test_jobs_limits_threads_and_native_libraries(jobs):
    barrier = threading.Barrier(jobs, timeout=60)

    def get_thread_state(item):
        barrier.wait()
        return item, threading.get_ident(), kineme.cores(), get_library_thread_counts()

    initial_limits, reports = get_process_limits(), []
    with kineme.spread(jobs=jobs):
        results = map_in_parallel(get_thread_state, range(6), "stage", lambda *r: reports.append(r))
    items, thread_ids, core_counts, library_thread_counts = zip(*results, strict=True)
    assert items == tuple(range(6))
    assert len(set(thread_ids)) == jobs
    assert set(core_counts) == set.union(*library_thread_counts) == {1}
    assert reports == [("stage", completed, 6) for completed in range(7)]
    assert get_process_limits() == initial_limits


def test_jobs_limits_library_loaded_inside_block():
    script = """
import sys, kineme
with kineme.spread(jobs=1):
    assert "threadpoolctl" not in sys.modules
    import scipy.linalg, threadpoolctl
    assert {library["num_threads"] for library in threadpoolctl.threadpool_info()} == {1}
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_cores_follows_joblib_configuration():
    with joblib.parallel_config(n_jobs=5):
        assert kineme.cores() == 5
        with kineme.spread(jobs=3):
            assert kineme.cores() == 3
    with joblib.parallel_config("loky", inner_max_num_threads=7):
        assert joblib.Parallel(2)([joblib.delayed(kineme.cores)()]) == [7]


def test_error_cancels_pending_tasks():
    started_items = []

    def raise_error(item):
        started_items.append(item)
        time.sleep(0.01)
        raise InputError("is invalid", "Repair it.")

    with kineme.spread(jobs=2), pytest.raises(InputError, match="is invalid"):
        map_in_parallel(raise_error, range(1000), "", ignore_progress)
    assert len(started_items) < 1000


def test_missing_cluster_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"\[cluster\]"), kineme.spread(scheduler="unused"):
        pass
