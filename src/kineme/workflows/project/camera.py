"""The frames of the page's camera: the skeleton, live counts, and recording to disk."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np

from kineme.arrays import Bytes, Floats
from kineme.errors import InputError
from kineme.io.keypoints import MIN_VISIBILITY, get_keypoint_indices
from kineme.io.recordings import RecordingKind, Video
from kineme.io.timestamps import FrameSelector
from kineme.io.writers import VideoWriter, open_video_writer
from kineme.pose.networks import ensure_networks
from kineme.pose.tracking import Pose, PoseTracker
from kineme.recognition.live.timeline import Activity
from kineme.recognition.live.watcher import Watcher
from kineme.segmentation.counter import RepetitionCounter
from kineme.segmentation.counting import RepetitionCount
from kineme.workflows.project.layout import JobRequest, Project
from kineme.workflows.project.sessions import encode_points
from kineme.workflows.project.uploads import PendingFile

_PREVIEW_POSE_RATE_HZ = 15.0
_MIN_RECORDING_S = 0.5
"""A shorter recording is a slip of the finger, and is not kept."""
_FRAMING_MESSAGES = (
    (get_keypoint_indices("nose"), "Your head is out of view"),
    (get_keypoint_indices("wrist"), "Your hands are out of view"),
    (get_keypoint_indices("hip"), "Only your upper body is in view"),
    (get_keypoint_indices("ankle"), "Your feet are out of view"),
)


class _Report(NamedTuple):
    """The `movements` that a frame completed, as JSON, and the `reason` for what is not counted."""

    movements: list[dict[str, Any]]
    reason: str = ""
    is_problem: bool = False


class _Analysis(Protocol):
    @property
    def pose(self) -> Pose | None: ...

    def push_frame(self, frame: Video) -> _Report: ...

    def finish(self) -> _Report: ...

    def get_counts(self) -> Counter[str]: ...


class _SkeletonAnalysis:
    """Tracks the subject while a take is framed and recorded."""

    def __init__(self) -> None:
        self.pose: Pose | None = None
        self._tracker: PoseTracker | None = None
        self._selector = FrameSelector(_PREVIEW_POSE_RATE_HZ)
        ensure_networks()

    def push_frame(self, frame: Video) -> _Report:
        self._tracker = self._tracker or PoseTracker(frame.size, hands="none")
        if self._selector.is_due(time_s := float(frame.times_s[0])):
            poses = self._tracker.push(time_s, next(frame.iter_color_frames([0])))
            self.pose = poses.get(self._tracker.subject_id or 0)
        return _Report([])

    def finish(self) -> _Report:
        return _Report([])

    def get_counts(self) -> Counter[str]:
        return Counter()


class _RepetitionAnalysis:
    """Counts without a model, as `kineme count` does."""

    def __init__(self) -> None:
        self._counter = RepetitionCounter()
        self._counter.warm_up(RecordingKind.VIDEO)
        self._count = self._published_count = 0

    @property
    def pose(self) -> Pose | None:
        return self._counter.pose

    def push_frame(self, frame: Video) -> _Report:
        self._counter.push(frame)
        return self._build_report(self._counter.get_live_count())

    def finish(self) -> _Report:
        return self._build_report(self._counter.finish())

    def get_counts(self) -> Counter[str]:
        return Counter({"Repetitions": self._count})

    def _build_report(self, result: RepetitionCount) -> _Report:
        self._count = len(result.repetitions)
        movements = [
            {
                "start_s": item.start_s,
                "end_s": item.end_s,
                "label": None,
                "grade": None,
                "count": number,
            }
            for number, item in enumerate(result.repetitions, start=1)
            if number > self._published_count
        ]
        self._published_count += len(movements)
        if self.pose is None:
            return _Report(movements, "Nobody is in view, so only motion is counted.", True)
        return _Report(movements, "" if self._count else "Counting starts once something repeats.")


class _ModelAnalysis:
    """Counts the movements of the project's model, as `kineme watch` does."""

    def __init__(self, project: Project) -> None:
        self._watcher = Watcher(project.model_path)
        self._watcher.warm_up()
        has_pose = self._watcher.model.pipeline.recipe.tracking is not None
        self._skeleton = None if has_pose else _SkeletonAnalysis()

    @property
    def pose(self) -> Pose | None:
        if self._skeleton is not None:
            return self._skeleton.pose
        keypoints = self._watcher.state.keypoints
        if keypoints is None or keypoints.image_px is None or not keypoints.is_tracked[0]:
            return None
        no_hands = np.empty(0)
        return Pose(
            keypoints.image_px[0], keypoints.world_m[0], keypoints.visibility[0], no_hands, no_hands
        )

    def push_frame(self, frame: Video) -> _Report:
        if self._skeleton is not None:
            self._skeleton.push_frame(frame)
        movements = [asdict(movement) for movement in self._watcher.push(frame)]
        state = self._watcher.state
        if state.obstacle is not None:
            return _Report(movements, f"Cannot count: {state.obstacle}.", True)
        if state.activity == Activity.UNKNOWN:
            return _Report(movements, "Not counted: this is unlike the trained movements.", True)
        return _Report(movements, state.activity.capitalize())

    def finish(self) -> _Report:
        return _Report([asdict(movement) for movement in self._watcher.finish()])

    def get_counts(self) -> Counter[str]:
        return Counter({str(label): count for label, count in self._watcher.counts.items()})


class CameraSession:
    """One use of the camera in `project`: `open`, then frames, and `stop` at the end."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._analysis: _Analysis | None = None
        self._pending: PendingFile | None = None
        self._writer: VideoWriter | None = None
        self._writer_stack = ExitStack()
        self._origin_s: float | None = None
        self._time_s = self._recording_start_s = 0.0
        self._latest_name, self._latest_grade = "", None

    def open(
        self,
        mode: str,
        person: str = "",
        use_model: bool = False,
        save_session: bool = False,
        keep_video: bool = False,
    ) -> None:
        """Load what the analysis needs.

        Parameters
        ----------
        mode
            "take" only tracks the skeleton, and "live" also counts.
        person
            Whose session this is.
        use_model
            Whether to count the movements of the project's model, or else whatever repeats.
        save_session, keep_video
            Whether to measure the session afterwards, and whether its video outlasts that.
        """
        if mode == "take":
            self._analysis = _SkeletonAnalysis()
            return
        self._analysis = _ModelAnalysis(self._project) if use_model else _RepetitionAnalysis()
        if save_session:
            settings = {"person": person.strip() or "Unnamed", "title": "Live session"}
            options = {"use_model": use_model, "discard_video": not keep_video}
            self._start_recording("session", {**settings, **options})

    def start_take(self, label: str, subject: str = "", grade: str = "") -> None:
        """Record the frames from now on, as a take of `label` at `grade` by `subject`."""
        settings = {"label": label, "subject": subject, "grade": grade, "split": True}
        self._start_recording("example", settings)

    def push_frame(self, time_s: float, jpeg: bytes) -> dict[str, Any]:
        """Record and analyze the frame `jpeg`, taken at `time_s` on any clock.

        Returns
        -------
        The skeleton, the framing, the counts and any completed `movements`, as JSON values.
        """
        if self._analysis is None:
            raise InputError("the camera session is not open", "Reload the page.")
        image = _decode_jpeg(jpeg)
        if self._origin_s is None:
            self._origin_s = time_s
        else:
            self._time_s = max(time_s - self._origin_s, self._time_s + 1e-3)
        if self._writer is not None:
            self._writer.write_image(self._time_s, image)
        size = image.shape[1], image.shape[0]
        gray = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8)
        frame = Video(gray[None], np.array([self._time_s]), size, color=_SingleImage(image))
        state = self._build_state(self._analysis.push_frame(frame))
        pose = self._analysis.pose
        points = None if pose is None else encode_points(pose.image_px, pose.visibility)
        return {**state, "points": points, "size": size, "framing": _describe_framing(pose)}

    def stop(self) -> tuple[dict[str, Any], JobRequest | None]:
        """End the session. Return the final counts, and the job for what was recorded."""
        request, pending = None, self._close_recording()
        if pending and self._time_s - self._recording_start_s >= _MIN_RECORDING_S:
            request = pending.build_job()
        elif pending:
            pending.discard()
        state = {} if self._analysis is None else self._build_state(self._analysis.finish())
        self._analysis = None
        return state, request

    def discard(self) -> None:
        """Delete the recording that is in progress."""
        if pending := self._close_recording():
            pending.discard()

    def _start_recording(self, purpose: str, settings: dict[str, Any]) -> None:
        """The job is committed first, so that the recording survives a killed server."""
        self.discard()
        settings = {**settings, "file_name": "camera.mp4"}
        self._pending = PendingFile.create(self._project, purpose, settings)
        self._pending.commit()
        writer_context = open_video_writer(self._pending.path, durable=True)
        self._writer = self._writer_stack.enter_context(writer_context)
        self._recording_start_s = self._time_s

    def _close_recording(self) -> PendingFile | None:
        pending, self._pending, self._writer = self._pending, None, None
        self._writer_stack.close()
        return pending

    def _build_state(self, report: _Report) -> dict[str, Any]:
        assert self._analysis is not None
        counts = self._analysis.get_counts()
        if report.movements and report.movements[-1]["label"] is not None:
            self._latest_name = str(report.movements[-1]["label"])
        name = self._latest_name or next(iter(counts), "Ready")
        if report.movements:
            self._latest_grade = report.movements[-1]["grade"]
        return {
            "movement": f"{name} ({self._latest_grade})" if self._latest_grade else name,
            "count": counts[name],
            "total": counts.total(),
            "counts": list(counts.items()),
            **report._asdict(),
        }


class _SingleImage(NamedTuple):
    """The color source of a video of one frame."""

    image: Bytes

    def iter_images(self, times_s: Floats) -> Iterator[Bytes]:
        return (self.image for _ in times_s)


def _decode_jpeg(jpeg: bytes) -> Bytes:
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB) if jpeg else None
    if image is None:
        raise InputError("the camera sent a frame that is not an image", "Start it again.")
    return np.asarray(image, np.uint8)


def _describe_framing(pose: Pose | None) -> str:
    if pose is None:
        return "Nobody in view"
    for indices, message in _FRAMING_MESSAGES:
        if pose.visibility[indices].max() < MIN_VISIBILITY:
            return message
    return "Whole body in view"
