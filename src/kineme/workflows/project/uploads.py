"""Files that have arrived, by upload or from the camera, and wait for their job.

Each is kept in a directory of its own beside a description of its job. A file therefore survives
a killed server, and its job runs at the next start.
"""

import json
import re
import shutil
import threading
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from kineme.errors import InputError
from kineme.io.files import write_bytes
from kineme.progress import ProgressCallback, raise_if_cancelled
from kineme.workflows.project.layout import JobOutcome, JobRequest, Project, validate_name

MAX_UPLOAD_BYTES = 4 * 2**30
_REQUEST_NAME = ".request.json"
_MAX_STEM_LENGTH = 60
_REQUIRED_NAMES = {"example": ["label"], "session": ["person"], "emg": []}


@dataclass(frozen=True)
class PendingFile:
    """A file at `path` in `project`, with the `settings` of the job that its `purpose` names.

    The purpose is "example", "session" or "emg".
    """

    project: Project
    path: Path
    purpose: str
    settings: Mapping[str, Any]

    @classmethod
    def create(cls, project: Project, purpose: str, settings: Mapping[str, Any]) -> Self:
        """Validate `settings`, and reserve a path for the file of its "file_name"."""
        if purpose not in _REQUIRED_NAMES:
            raise InputError(f"{purpose!r} is not a kind of upload", "Reload the page.")
        optional_keys = [key for key in ("grade", "subject", "title") if settings.get(key)]
        names = {
            key: validate_name(settings.get(key, ""), key)
            for key in _REQUIRED_NAMES[purpose] + optional_keys
        }
        directory_name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}"
        directory = project.require_inside(project.state_directory / "pending" / directory_name)
        directory.mkdir(0o700, parents=True)
        path = directory / _sanitize_upload_name(str(settings.get("file_name", "")))
        path.touch(0o600)
        return cls(project, path, purpose, {**settings, **names})

    def commit(self) -> None:
        """Record the job, so that it runs even if the server is killed from now on."""
        request = {"name": self.path.name, "purpose": self.purpose, "settings": self.settings}
        write_bytes(self.path.with_name(_REQUEST_NAME), json.dumps(request).encode())

    def discard(self) -> None:
        """Delete the file and its job."""
        shutil.rmtree(self.path.parent, ignore_errors=True)

    def build_job(self) -> JobRequest:
        """Return the job that moves the file's content into the project."""
        kind, title = {
            "example": ("example", f"Adding to {self.settings.get('label')}"),
            "session": ("session", f"Measuring {self.settings.get('title') or self.path.name}"),
            "emg": ("upload", f"Adding {self.path.name}"),
        }[self.purpose]
        return JobRequest(kind, title, self._run_job, self.discard)

    def _run_job(self, progress: ProgressCallback, stop_event: threading.Event) -> JobOutcome:
        raise_if_cancelled(stop_event)
        try:
            outcome = self._import_file(progress, stop_event)
        except InputError as error:
            if self._is_recoverable(error):
                error.remedy += " The recording is kept, and is added when the app next starts."
            else:
                self.discard()
            raise
        self.discard()
        return outcome

    def _is_recoverable(self, error: InputError) -> bool:
        """Return whether `error` lies in the disk, the networks or the project, not in the file."""
        from kineme.pose.networks import NetworksUnavailableError

        project = self.project
        project_paths = (project.manifest_path, project.model_path, project.data_directory)
        return (
            isinstance(error, NetworksUnavailableError)
            or isinstance(error.__cause__, OSError)
            or str(error.source) in map(str, project_paths)
        )

    def _import_file(self, progress: ProgressCallback, stop_event: threading.Event) -> JobOutcome:
        if self.purpose == "example":
            from kineme.workflows.project.examples import import_example

            return import_example(self.project, self.path, self.settings, progress, stop_event)
        if self.purpose == "session":
            from kineme.workflows.project.sessions import import_session

            return import_session(self.project, self.path, self.settings, progress, stop_event)
        from kineme.workflows.project.emg import import_emg_file

        return import_emg_file(self.project, self.path)


def list_pending_files(project: Project) -> list[PendingFile]:
    """Return the committed files of `project`, oldest first."""
    pending_files = []
    for request_path in sorted(project.state_directory.glob(f"pending/*/{_REQUEST_NAME}")):
        request = json.loads(project.require_inside(request_path).read_bytes())
        path = project.resolve_path(request["name"], request_path.parent)
        pending_files.append(PendingFile(project, path, request["purpose"], request["settings"]))
    return pending_files


def recover_pending_files(project: Project) -> list[PendingFile]:
    """Delete interrupted uploads, and return the files whose job did not finish."""
    pending_files = [pending for pending in list_pending_files(project) if pending.path.exists()]
    directories = {pending.path.parent for pending in pending_files}
    for directory in set(project.state_directory.glob("pending/*/")) - directories:
        shutil.rmtree(project.require_inside(directory), ignore_errors=True)
    return pending_files


def _sanitize_upload_name(file_name: str) -> str:
    """Return a visible file name without separators, which keeps the suffix.

    >>> _sanitize_upload_name("../My walk (2).C3D")
    '_My walk (2).C3D'
    """
    name = Path(re.sub(r"[^\w .()+-]+", "_", file_name).strip(" .") or "upload")
    return name.stem[:_MAX_STEM_LENGTH] + name.suffix[:10]
