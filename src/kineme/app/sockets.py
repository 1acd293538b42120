"""The WebSocket endpoints: frames from the page's camera, and movements for other programs."""

import asyncio
import base64
import logging
from contextlib import suppress
from typing import Any

import anyio.to_thread
from starlette.routing import BaseRoute, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from kineme.app.jobs import JobQueue
from kineme.app.routes import load_project_function
from kineme.errors import InputError
from kineme.workflows.project.layout import Project

_MAX_QUEUED_MOVEMENTS = 100
"""A subscriber that falls further behind loses the oldest movements, and delays nobody."""


class SocketEndpoints:
    """The camera and movement sockets of `project`, which submit recordings to `jobs`."""

    def __init__(self, project: Project, jobs: JobQueue) -> None:
        self._project, self._jobs = project, jobs
        self._subscribers: set[asyncio.Queue[dict[str, Any]]] = set()

    def build_routes(self) -> list[BaseRoute]:
        """Return the routes, relative to the token."""
        return [
            WebSocketRoute("/ws/camera", self._serve_camera),
            WebSocketRoute("/ws/movements", self._serve_movements),
        ]

    async def _serve_camera(self, socket: WebSocket) -> None:
        """Answer each message in turn. However the socket ends, a running recording is kept."""
        await socket.accept()
        camera = await anyio.to_thread.run_sync(
            lambda: load_project_function("camera", "CameraSession")(self._project)
        )
        try:
            async for message in socket.iter_json():
                reply = await anyio.to_thread.run_sync(self._handle_message, camera, message)
                self._publish_movements(reply.pop("movements", []))
                await socket.send_json(reply)
        except WebSocketDisconnect:
            pass
        except Exception as error:
            if not isinstance(error, InputError | OSError):
                logging.getLogger("kineme").exception("The camera session failed.")
            with suppress(WebSocketDisconnect, RuntimeError):
                text = self._project.describe_error(error)
                await socket.send_json({"type": "error", "error": text})
                await socket.close()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._stop_camera, camera)

    def _handle_message(self, camera: Any, message: dict[str, Any]) -> dict[str, Any]:
        command = message.pop("command")
        if command == "frame":
            image = base64.b64decode(message["image"])
            return {"type": "frame", **camera.push_frame(float(message["time_s"]), image)}
        if command == "stop":
            return {"type": "reply", **self._stop_camera(camera)}
        handlers = {"open": camera.open, "record": camera.start_take, "discard": camera.discard}
        handlers[command](**message)
        return {"type": "reply"}

    def _stop_camera(self, camera: Any) -> dict[str, Any]:
        state, request = camera.stop()
        return {**state, "job_id": request and self._jobs.submit(request)}

    def _publish_movements(self, movements: list[dict[str, Any]]) -> None:
        for queue in self._subscribers:
            for movement in movements:
                if queue.full():
                    queue.get_nowait()
                queue.put_nowait(movement)

    async def _serve_movements(self, socket: WebSocket) -> None:
        queue: asyncio.Queue[dict[str, Any]] = asyncio.Queue(_MAX_QUEUED_MOVEMENTS)

        async def send_movements() -> None:
            with suppress(WebSocketDisconnect, RuntimeError):
                while True:
                    await socket.send_json(await queue.get())

        await socket.accept()
        self._subscribers.add(queue)
        sender = asyncio.create_task(send_movements())
        try:
            while (await socket.receive())["type"] != "websocket.disconnect":
                pass
        finally:
            sender.cancel()
            self._subscribers.discard(queue)
