import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import settings

from kineme.cli.main import main

os.environ["KINEME_CACHE"] = "off"  # Also for fixtures and child processes.

# Tests must not create or read the user's own key for subject codes.
_key_directory = tempfile.TemporaryDirectory()
os.environ["KINEME_SUBJECT_KEY"] = f"{_key_directory.name}/key"

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30)
settings.load_profile("quick")


@pytest.fixture
def run_cli(capsys):
    """Run the command line in this process, and return its `code`, `out` and `err`."""

    def run_command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return SimpleNamespace(code=exit_info.value.code, out=captured.out, err=captured.err)

    return run_command


@pytest.fixture(scope="session")
def simulated_clips(tmp_path_factory):
    """Clips of four movements: three subjects in KIND/taught and two others in KIND/new."""
    from kineme.workflows.simulated_clips import write_simulated_clips

    root = tmp_path_factory.mktemp("clips")
    movements = ["wave_left", "wave_right", "circle_clockwise", "circle_anticlockwise"]
    for kind in ("video", "events"):
        write_simulated_clips(root / kind / "taught", kind, [0, 1, 2], movements=movements)
        write_simulated_clips(root / kind / "new", kind, [3, 4], movements=movements)
    return root


class Cluster:
    """A real `dask scheduler` at `address` on loopback, and its `workers`, which are processes.

    They run in `directory`, and can import modules that are written there.
    """

    def __init__(self, directory):
        self.directory, self.workers = directory, []
        file = directory / "scheduler.json"
        self.scheduler = self._start_dask("scheduler", "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def start_workers(self, count):
        """Start workers until `count` are alive, replacing any that were killed."""
        from distributed import Client

        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < count:
            self.workers.append(
                self._start_dask("worker", self.address, "--nthreads", "1", "--no-nanny")
            )
        with Client(self.address, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == count)
        return self

    def close(self):
        for process in [*self.workers, self.scheduler]:
            process.kill()
            process.wait()

    def _start_dask(self, *arguments):
        loopback_options = [
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        command = [sys.executable, "-m", "dask", *arguments, *loopback_options]
        environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self.directory)}
        return subprocess.Popen(
            command, cwd=self.directory, env=environment, stderr=subprocess.DEVNULL
        )


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="session")
def _shared_cluster(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster


@pytest.fixture
def cluster(_shared_cluster):
    """A `Cluster` with two workers. A test may kill them."""
    return _shared_cluster.start_workers(2)


@pytest.fixture
def empty_cluster(tmp_path):
    """A `Cluster` with no workers yet. A test may kill its scheduler."""
    with closing(Cluster(tmp_path)) as cluster:
        yield cluster
