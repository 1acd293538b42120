"""The HTTP endpoints. Each one parses its request and calls a function of `workflows.project`.

Those functions are imported on first use, so that the page opens without waiting for them.
"""

import importlib
import inspect
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import anyio.to_thread
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from kineme.app.jobs import JobQueue
from kineme.errors import InputError
from kineme.workflows.project.layout import JobRequest, Project
from kineme.workflows.project.uploads import MAX_UPLOAD_BYTES, PendingFile

STATIC_DIRECTORY = Path(__file__).parent / "static"
_MAX_JSON_BYTES = 2**20
_MODULE_BY_ACTION = {
    "get_project": "overview",
    **dict.fromkeys(("add_movement", "remove_movement", "add_person"), "examples"),
    **dict.fromkeys(("edit_clip", "remove_clip", "undo_edit"), "examples"),
    "remove_person": "people",
    "train_model": "training",
    **dict.fromkeys(("read_session", "remove_session", "write_progress_report"), "sessions"),
    **dict.fromkeys(("inspect_emg_file", "remove_emg_file", "fit_emg"), "emg"),
    **dict.fromkeys(("read_emg_result", "predict_emg"), "emg"),
    "create_sample": "sample",
}
"""The functions that `POST api/ACTION` may call, with the project and the JSON body's members."""
_FILE_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"
"""A file in the project may come from anyone, so it runs no script and loads nothing."""


def load_project_function(module_name: str, function_name: str) -> Callable[..., Any]:
    """Import and return `function_name` from the module `module_name` of `workflows.project`."""
    module = importlib.import_module(f"kineme.workflows.project.{module_name}")
    function: Callable[..., Any] = getattr(module, function_name)
    return function


class HttpEndpoints:
    """The page, the actions, uploads, previews and downloads of `project`, with its `jobs`."""

    def __init__(self, project: Project, jobs: JobQueue) -> None:
        self._project, self._jobs = project, jobs
        # A grid asks for many previews at once. One at a time leaves the other cores to the page.
        self._preview_limiter = anyio.CapacityLimiter(1)

    def build_routes(self) -> list[BaseRoute]:
        """Return the routes, relative to the token."""
        return [
            Route("/", lambda request: FileResponse(STATIC_DIRECTORY / "index.html")),
            Mount("/static", StaticFiles(directory=STATIC_DIRECTORY)),
            Route("/api/upload/{purpose}", self._receive_upload, methods=["PUT"]),
            Route("/api/{action}", self._run_action, methods=["POST"]),
            Route("/previews/{kind}/{name:path}", self._send_preview),
            Route("/files/{name:path}", self._send_file),
        ]

    def build_error_response(self, request: Request, error: Exception) -> Response:
        """Return `error` as JSON, in the words that the page shows."""
        status = 400 if isinstance(error, InputError | ClientDisconnect) else 500
        return JSONResponse({"error": self._project.describe_error(error)}, status)

    async def _run_action(self, request: Request) -> Response:
        content = b""
        async for chunk in request.stream():
            content += chunk
            if len(content) > _MAX_JSON_BYTES:
                raise InputError(f"the request is over {_MAX_JSON_BYTES} bytes", "Send less.")
        action = request.path_params["action"]
        return await anyio.to_thread.run_sync(self._call_action, action, content)

    def _call_action(self, action: str, content: bytes) -> Response:
        function: Callable[..., Any]
        if action in _MODULE_BY_ACTION:
            function = load_project_function(_MODULE_BY_ACTION[action], action)
            function = partial(function, self._project)
        elif action in ("get_status", "cancel_job"):
            function = self._get_status if action == "get_status" else self._jobs.cancel
        else:
            raise InputError(f"there is no action {action!r}", "Reload the page.")
        try:
            arguments = inspect.signature(function).bind(**json.loads(content))
        except (TypeError, ValueError) as error:
            raise InputError(f"the request is invalid ({error})", "Reload the page.") from error
        return self._build_response(function(*arguments.args, **arguments.kwargs))

    def _get_status(self) -> dict[str, Any]:
        # Jobs first: the revision then includes whatever a finished job wrote.
        return {"jobs": self._jobs.build_records(), "revision": self._project.compute_revision()}

    def _build_response(self, result: object) -> Response:
        if isinstance(result, JobRequest):
            result = {"job_id": self._jobs.submit(result)}
        return JSONResponse(result or {})

    async def _receive_upload(self, request: Request) -> Response:
        settings = dict(request.query_params)
        size_error = InputError(
            f"is over the limit of {MAX_UPLOAD_BYTES / 2**30:g} GiB",
            "Trim it, or save it at a lower resolution.",
            settings.get("file_name"),
        )
        if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
            raise size_error
        pending = await anyio.to_thread.run_sync(
            PendingFile.create, self._project, request.path_params["purpose"], settings
        )
        try:
            async with await anyio.open_file(pending.path, "wb") as file:
                async for chunk in request.stream():
                    if await file.tell() + len(chunk) > MAX_UPLOAD_BYTES:
                        raise size_error
                    await file.write(chunk)
            await anyio.to_thread.run_sync(pending.commit)
        except BaseException:
            pending.discard()
            raise
        return self._build_response(pending.build_job())

    async def _send_preview(self, request: Request) -> Response:
        def find_path(*, create: bool) -> Path | None:
            find_preview = load_project_function("previews", "find_preview")
            path: Path | None = find_preview(self._project, **request.path_params, create=create)
            return path

        path = await anyio.to_thread.run_sync(partial(find_path, create=False))
        if path is None:
            create_preview = partial(find_path, create=True)
            path = await anyio.to_thread.run_sync(create_preview, limiter=self._preview_limiter)
        assert path is not None
        return FileResponse(path)

    def _send_file(self, request: Request) -> Response:
        path = self._project.resolve_path(request.path_params["name"])
        if not path.is_file():
            raise InputError("no longer exists", "Reload the page.", path)
        return FileResponse(path, headers={"Content-Security-Policy": _FILE_POLICY})
