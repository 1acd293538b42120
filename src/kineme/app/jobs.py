"""A queue that runs long jobs one at a time, off the threads that answer requests."""

import itertools
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Literal

from kineme.progress import JobCancelledError
from kineme.workflows.project.layout import JobRequest

_MAX_FINISHED_JOB_COUNT = 20


@dataclass
class _Job:
    id: int
    request: JobRequest
    state: Literal["queued", "running", "done", "failed", "cancelled"] = "queued"
    progress: tuple[str, int, int] = ("", 0, 0)
    message: str = ""
    item_id: str | None = None
    finished_s: float | None = None
    stop_event: threading.Event = field(default_factory=threading.Event)

    def set_progress(self, stage: str, done: int, total: int) -> None:
        self.progress = stage, done, total


class JobQueue:
    """Runs jobs in the order of submission.

    Parameters
    ----------
    describe_error
        Turns a job's exception into a message for the page.
    """

    def __init__(self, describe_error: Callable[[Exception], str]) -> None:
        self._describe_error = describe_error
        self._executor = ThreadPoolExecutor(1, "kineme-job")
        self._ids = itertools.count(1)
        self._jobs: dict[int, _Job] = {}
        self._is_closing = False

    def submit(self, request: JobRequest) -> int:
        """Queue `request`, and return the job's id."""
        finished_ids = [job.id for job in list(self._jobs.values()) if job.finished_s]
        for job_id in finished_ids[:-_MAX_FINISHED_JOB_COUNT]:
            self._jobs.pop(job_id, None)
        job = _Job(next(self._ids), request)
        self._jobs[job.id] = job
        if not self._is_closing:
            self._executor.submit(self._run_job, job)
        return job.id

    def cancel(self, job_id: int) -> None:
        """Stop the job `job_id` at its next step, or before it starts."""
        if job := self._jobs.get(job_id):
            job.stop_event.set()

    def close(self) -> None:
        """Interrupt the running job and drop the others. Saved recordings resume at next start."""
        self._is_closing = True
        for job_id in list(self._jobs):
            self.cancel(job_id)
        self._executor.shutdown(cancel_futures=True)

    def build_records(self) -> list[dict[str, Any]]:
        """Return the recent jobs as JSON values."""
        return [
            {
                "id": job.id,
                "kind": job.request.kind,
                "title": job.request.title,
                "state": job.state,
                **dict(zip(("stage", "done", "total"), job.progress, strict=True)),
                "message": job.message,
                "item_id": job.item_id,
                "age_s": job.finished_s and time.monotonic() - job.finished_s,
            }
            for job in list(self._jobs.values())
        ]

    def _run_job(self, job: _Job) -> None:
        job.state = "running"
        try:
            job.message, job.item_id = job.request.run(job.set_progress, job.stop_event)
            job.state = "done"
        except JobCancelledError:
            if job.request.discard and not self._is_closing:
                job.request.discard()
            job.message, job.state = f"{job.request.title}: cancelled.", "cancelled"
        except Exception as error:
            job.message, job.state = f"{job.request.title}: {self._describe_error(error)}", "failed"
            if not isinstance(error, ValueError | OSError):
                logging.getLogger("kineme").exception("A job failed.")
        job.finished_s = time.monotonic()
