"""The keypoints of a stream's subject, tracked frame by frame."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from kineme.arrays import Bytes
from kineme.io.keypoints import Keypoints
from kineme.io.recordings import Box
from kineme.pose.networks import ensure_networks
from kineme.pose.tracking import HandSelection, Pose, PoseTracker, stack_poses


class _TrackedFrame(NamedTuple):
    """The poses of one frame by track, and that of the person who was the subject at the time."""

    time_s: float
    poses: dict[int, Pose]
    subject_pose: Pose | None


class SubjectTracker:
    """Tracks the subject, and keeps the poses until they are discarded.

    Parameters
    ----------
    size, box, hands
        As for `PoseTracker`.
    is_threaded
        Whether the networks run on a second thread, beside whatever follows `track_frame`.

    Raises
    ------
    NetworksUnavailableError
        If the networks cannot be installed or run.
    """

    def __init__(
        self,
        size: tuple[int, int],
        box: Box | None,
        hands: HandSelection,
        *,
        is_threaded: bool = False,
    ) -> None:
        ensure_networks()
        self._tracker = PoseTracker(size, box, hands)
        self._executor = ThreadPoolExecutor(1) if is_threaded else None
        self._pending: Future[None] | None = None
        self._frames: list[_TrackedFrame] = []
        self._pose: Pose | None = None

    @property
    def pose(self) -> Pose | None:
        """The subject in the latest frame, or None if nobody was seen in it."""
        self._wait_for_thread()
        return self._pose

    def track_frame(self, time_s: float, image: Bytes) -> Keypoints:
        """Return one frame of keypoints: of the RGB `image`, or if threaded of the one before."""
        pose = self.pose
        if self._executor is None:
            self._store_poses(time_s, image)
            pose = self._pose
        else:
            self._pending = self._executor.submit(self._store_poses, time_s, image.copy())
        return stack_poses([time_s], [pose], self._tracker.size)

    def get_keypoints(self) -> Keypoints | None:
        """Return the kept poses of the present subject, or else of the subject at their time."""
        self._wait_for_thread()
        if not self._frames:
            return None
        times_s, poses_by_frame, earlier_poses = zip(*self._frames, strict=True)
        main_poses = self._tracker.select_subject_poses(times_s, poses_by_frame)
        poses = [main or earlier for main, earlier in zip(main_poses, earlier_poses, strict=True)]
        return stack_poses(times_s, poses, self._tracker.size)

    def discard_poses(self, end_s: float) -> None:
        """Release the poses up to the stream time `end_s`."""
        self._wait_for_thread()
        self._frames = [frame for frame in self._frames if frame.time_s > end_s]

    def _store_poses(self, time_s: float, image: Bytes) -> None:
        poses, subject_id = self._tracker.push(time_s, image), self._tracker.subject_id
        self._pose = None if subject_id is None else poses.get(subject_id)
        self._frames.append(_TrackedFrame(time_s, poses, self._pose))

    def _wait_for_thread(self) -> None:
        if self._pending is not None:
            pending, self._pending = self._pending, None
            pending.result()
