import json
import queue
import shutil
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest

from kineme.app.server import serve_project

TIMEOUT_S = 180  # Includes compiling on a first run.


class Client:
    """Calls the HTTP interface of a server at `url`, which serves `directory`."""

    def __init__(self, url, directory):
        self.url, self.directory = url, directory

    def send(self, path, content=None, method=None, headers=None):
        """Return the status and the body. `path` may also be a whole address."""
        url = path if path.startswith("http") else self.url + path
        request = urllib.request.Request(url, content, headers or {}, method=method)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request
            ) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def call(self, action, **parameters):
        status, body = self.send(f"api/{action}", json.dumps(parameters).encode())
        assert status == 200, body
        return json.loads(body)

    def wait_for_jobs(self):
        """Return the latest job, once none is queued or running."""
        deadline_s = time.monotonic() + TIMEOUT_S
        while True:
            jobs = self.call("get_status")["jobs"]
            if jobs and not any(job["state"] in ("queued", "running") for job in jobs):
                return jobs[-1]
            assert time.monotonic() < deadline_s
            time.sleep(0.1)

    def run_job(self, action, **parameters):
        self.call(action, **parameters)
        job = self.wait_for_jobs()
        assert job["state"] == "done", job["message"]
        return job


@contextmanager
def serve_directory(directory):
    urls, stop_event = queue.Queue(), threading.Event()
    options = {"port": 0, "open_browser": False, "on_ready": urls.put, "stop_event": stop_event}
    thread = threading.Thread(target=serve_project, args=[directory], kwargs=options)
    thread.start()
    try:
        yield Client(urls.get(timeout=TIMEOUT_S), directory)
    finally:
        stop_event.set()
        thread.join()


@pytest.fixture(scope="session")
def start_server():
    return serve_directory


@pytest.fixture
def empty_client(tmp_path):
    with serve_directory(tmp_path / "project") as client:
        yield client


@pytest.fixture(scope="session")
def sample_project(tmp_path_factory):
    """The trained sample project, and the feature cache of its clips."""
    directory = tmp_path_factory.mktemp("sample")
    with pytest.MonkeyPatch.context() as patch, serve_directory(directory / "project") as client:
        patch.setenv("KINEME_CACHE", str(directory / "cache"))
        client.run_job("create_sample")
        client.run_job("train_model")
    return directory


@pytest.fixture
def sample_client(sample_project, tmp_path, monkeypatch):
    monkeypatch.setenv("KINEME_CACHE", str(sample_project / "cache"))
    with serve_directory(
        shutil.copytree(sample_project / "project", tmp_path / "project")
    ) as client:
        yield client
