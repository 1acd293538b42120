"""Maps on a real Dask cluster, which the fixtures start on the loopback interface."""

import importlib
import os
import socket
import time

import pytest

import kineme
from kineme import InputError
from kineme.progress import ignore_progress
from kineme.runtime.parallel import map_in_parallel, map_in_threads

TIMEOUT_CONSTANT = "kineme.runtime.cluster.CONNECT_TIMEOUT_S"


def map_items(function, items):
    return map_in_parallel(function, items, "", ignore_progress)


def test_map_runs_on_workers_and_survives_loss_of_one(cluster):
    def compute_square(item):
        time.sleep(0.05)
        return item * item, os.getpid(), kineme.cores()

    def kill_first_worker(stage, completed, total):
        if completed == 6:
            cluster.workers[0].kill()

    with kineme.spread(scheduler=cluster.address):
        results = map_in_parallel(compute_square, range(60), "", kill_first_worker)
        assert map_in_threads(lambda _: os.getpid(), "ab", "", ignore_progress) == [os.getpid()] * 2
    squares, process_ids, core_counts = zip(*results, strict=True)
    assert squares == tuple(item * item for item in range(60))
    assert set(process_ids) == {worker.pid for worker in cluster.workers}
    assert set(core_counts) == {1}


def test_task_error_propagates_and_cancels_pending_tasks(cluster, tmp_path):
    def raise_error(item):
        (tmp_path / str(item)).touch()
        time.sleep(0.1)
        raise TimeoutError("raised by the task")

    with kineme.spread(scheduler=cluster.address):
        with pytest.raises(TimeoutError, match="raised by the task"):
            map_items(raise_error, range(1000))
        assert map_items(abs, [-1, -1, 2]) == [1, 1, 2]
    assert len(list(tmp_path.iterdir())) < 100


def test_worker_with_different_code_is_rejected(cluster, tmp_path, monkeypatch):
    (tmp_path / "client_only.py").write_text("def return_item(item): return item")
    monkeypatch.syspath_prepend(tmp_path)
    with kineme.spread(scheduler=cluster.address):
        with pytest.raises(InputError, match=r"cannot import.*client_only"):
            map_items(importlib.import_module("client_only").return_item, range(3))
        monkeypatch.setattr("kineme.runtime.cluster.compute_source_digest", lambda: "edited")
        with pytest.raises(InputError, match="another version"):
            map_items(abs, range(3))


def test_unusable_cluster_raises_with_cause(empty_cluster, monkeypatch):
    monkeypatch.setattr(TIMEOUT_CONSTANT, 1.0)
    with socket.socket() as bound_socket:  # It never listens, so connections are refused.
        bound_socket.bind(("127.0.0.1", 0))
        closed_address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        for address, cause in [
            (closed_address, "no Dask scheduler"),
            (empty_cluster.address, "no workers"),
        ]:
            with pytest.raises(InputError, match=cause), kineme.spread(scheduler=address):
                pass

    def close_cluster(stage, completed, total):
        if completed:
            empty_cluster.close()

    monkeypatch.setattr(TIMEOUT_CONSTANT, 3.0)
    with (
        pytest.raises(InputError, match="scheduler was lost"),
        kineme.spread(scheduler=empty_cluster.start_workers(1).address),
    ):
        map_in_parallel(time.sleep, [0.1] * 50, "", close_cluster)


def test_map_raises_after_losing_every_worker(cluster, monkeypatch):
    with kineme.spread(scheduler=cluster.address):
        monkeypatch.setattr(TIMEOUT_CONSTANT, 0.1)
        with pytest.raises(InputError, match="all its workers"):
            map_items(os._exit, [1, 1, 1])
