"""Inference on single images: detect people, and estimate the keypoints of a body or a hand.

The input and output conventions are those of the graphs that MediaPipe ships with the networks.
Positions are in pixels of the image that is passed in, with pixel edges at whole numbers.
"""

import functools
import math
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import cv2
import numpy as np

from kineme.arrays import Array, Bytes, Floats
from kineme.io.keypoints import (
    HAND_KEYPOINT_COUNT,
    KEYPOINT_NAMES,
    compute_torso_length_px,
    get_keypoint_indices,
)
from kineme.pose.networks import ensure_networks, read_installed_network

_DETECTOR_SIDE_PX, _BODY_SIDE_PX, _HAND_SIDE_PX = 224, 256, 224
_REGION_SCALE = 2.5
"""A body region's side over the distance from the hips to the scale point, as in MediaPipe."""
_MIN_PRESENCE = 0.5
"""The presence probability below which a region holds no body, as in MediaPipe."""
_MIN_DETECTION_SCORE = 0.3
"""Below MediaPipe's 0.5, to find distant people. The body network confirms each detection."""
_MAX_DETECTION_COUNT = 4
_HEATMAP_RADIUS, _MIN_HEATMAP_PEAK = 3, 0.5
"""The window in cells, and the peak probability, for refining a keypoint, as in MediaPipe."""
_HAND_REGION_SCALE = 0.6
"""A hand region's side in torso lengths: about twice the length of a hand, as in MediaPipe."""
_HIDING_WIDTH = 0.4
"""The width in torso lengths of the outline that covers a hidden body's hair and shoulders."""
_SEGMENTATION_OUTPUT = 2
_HEAD_AND_TRUNK = get_keypoint_indices("nose", "ear", "shoulder", "hip")
_JOINTS = get_keypoint_indices("nose", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_KEYPOINT_COUNT = len(KEYPOINT_NAMES)
_WRISTS, _ELBOWS = get_keypoint_indices("wrist"), get_keypoint_indices("elbow")
_KNUCKLES = np.reshape(get_keypoint_indices("index", "pinky"), (2, 2)).T

_idle_interpreters: dict[str, list[Any]] = defaultdict(list)
_load_lock = threading.Lock()


class Region(NamedTuple):
    """A square with center (`x`, `y`) and `side` in pixels, turned clockwise by `angle_rad`."""

    x: float
    y: float
    side: float
    angle_rad: float = 0.0

    @classmethod
    def from_axis(cls, center: Floats, top: Floats, side: float | None = None) -> "Region":
        """Build the region at `center` whose up direction points at `top`, both (x, y).

        Without `side`, it is a body region: `center` is between the hips, `top` the scale point.
        """
        right, down = (top - center).tolist()
        side = side or _REGION_SCALE * math.hypot(right, down)
        return cls(float(center[0]), float(center[1]), side, math.atan2(right, -down))

    @property
    def rotation(self) -> Floats:
        """The matrix (3, 3) that turns column vectors from the region's axes to the image's."""
        cosine, sine = math.cos(self.angle_rad), math.sin(self.angle_rad)
        return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]], np.float32)

    def map_to_image(self, fractions: Floats) -> Floats:
        """Map `fractions` (..., 2) of the region's side, from its corner, to image pixels."""
        offsets = (fractions - 0.5) * self.side @ self.rotation[:2, :2].T
        return np.asarray(offsets + np.array([self.x, self.y]), np.float32)


class BodyEstimate(NamedTuple):
    """One body in one image.

    `image_px` (33, 2), `world_m` (33, 3) and `visibility` (33,) are as in `Keypoints`. `region` is
    where to look for this body in the next frame. `torso_length_px` is not foreshortened.
    `confidence` is the mean heatmap peak of the visible joints, from 0 to 1.
    """

    image_px: Floats
    world_m: Floats
    visibility: Floats
    region: Region
    torso_length_px: float
    confidence: float


def detect_people(
    image: Bytes, view: Region, hidden_bodies: Sequence[BodyEstimate] = ()
) -> list[Region]:
    """Return a body region for each person that the detector finds, the most certain first.

    Parameters
    ----------
    image
        RGB pixels, shape (rows, columns, 3).
    view
        The part of `image` to search. The detector needs a head of about 3% of its side or more.
    hidden_bodies
        People whose heads and trunks are painted over, so that others are found.
    """
    pixels = _crop_region(image, view, _DETECTOR_SIDE_PX, cv2.BORDER_CONSTANT)
    scale = _DETECTOR_SIDE_PX / view.side
    for body in hidden_bodies:
        offsets_px = (body.image_px[_HEAD_AND_TRUNK] - view[:2]) @ view.rotation[:2, :2]
        hull = cv2.convexHull(np.rint(scale * offsets_px + _DETECTOR_SIDE_PX / 2).astype(np.int32))
        thickness = 1 + min(round(_HIDING_WIDTH * scale * body.torso_length_px), _DETECTOR_SIDE_PX)
        cv2.fillConvexPoly(pixels, hull, (0.5,) * 3)
        cv2.polylines(pixels, [hull], True, (0.5,) * 3, thickness)
    boxes, logits = _run_network("detector", 2 * pixels - 1)
    scores = _apply_sigmoid(logits[:, 0])
    indices = np.flatnonzero(scores >= _MIN_DETECTION_SCORE)
    indices = indices[np.argsort(-scores[indices])]
    offsets = boxes[indices].reshape(-1, 6, 2) / _DETECTOR_SIDE_PX
    head_sides = offsets[:, 1].max(axis=1)
    points = offsets + _build_anchors()[indices, None]
    regions: list[Region] = []
    is_pending = np.ones(len(indices), bool)
    while is_pending.any() and len(regions) < _MAX_DETECTION_COUNT:
        best = is_pending.argmax()
        head_distances = np.linalg.norm(points[:, 0] - points[best, 0], axis=1)
        is_same_head = is_pending & (head_distances <= abs(head_sides[best]) / 2)
        mean_points = np.average(points[is_same_head], 0, scores[indices][is_same_head])
        regions.append(Region.from_axis(*view.map_to_image(mean_points[2:4])))
        is_pending &= ~is_same_head
    return regions


def estimate_body(image: Bytes, region: Region) -> BodyEstimate | None:
    """Estimate the body in `region` of the RGB `image`, or return None if there is none."""
    pixels = _crop_region(image, region, _BODY_SIDE_PX, cv2.BORDER_REPLICATE)
    points, presence, heatmaps, world_m = _run_network("body", pixels)
    if presence[0] < _MIN_PRESENCE:
        return None
    points = points.reshape(-1, 5)
    fractions, peaks = _refine_points(points[:, :2] / _BODY_SIDE_PX, heatmaps)
    image_px = region.map_to_image(fractions)
    next_region = Region.from_axis(*image_px[_KEYPOINT_COUNT : _KEYPOINT_COUNT + 2])
    image_px = image_px[:_KEYPOINT_COUNT]
    is_inside = ((image_px >= 0) & (image_px <= image.shape[1::-1])).all(axis=1)
    visibility = _apply_sigmoid(points[:_KEYPOINT_COUNT, 3:]).min(axis=1) * is_inside
    if next_region.side < 1 or not is_inside.any():
        return None
    world_m = world_m.reshape(-1, 3)[:_KEYPOINT_COUNT] @ region.rotation.T
    torso_length_px = max(1.0, float(compute_torso_length_px(image_px, world_m)))
    confidence = float(peaks[_JOINTS] @ visibility[_JOINTS] / max(visibility[_JOINTS].sum(), 3))
    return BodyEstimate(image_px, world_m, visibility, next_region, torso_length_px, confidence)


def estimate_hand(image: Bytes, body: BodyEstimate, side_index: int) -> tuple[Floats, float]:
    """Estimate the keypoints (21, 3) of one hand in meters, and the probability that it is there.

    Parameters
    ----------
    image
        RGB pixels, shape (rows, columns, 3).
    body
        The body in `image`, which locates the hand.
    side_index
        0 for the subject's left hand, 1 for the right.
    """
    wrist, elbow = body.image_px[[_WRISTS[side_index], _ELBOWS[side_index]]]
    palm = body.image_px[_KNUCKLES[side_index]].mean(axis=0)
    # The forearm steadies the direction when the hand points at the camera.
    fingertips = palm + (palm - wrist) + 0.1 * (wrist - elbow)
    region = Region.from_axis(palm, fingertips, _HAND_REGION_SCALE * body.torso_length_px)
    pixels = _crop_region(image, region, _HAND_SIDE_PX, cv2.BORDER_REPLICATE)
    _, presence, _, hand_m = _run_network("hand", pixels)
    return hand_m.reshape(HAND_KEYPOINT_COUNT, 3) @ region.rotation.T, float(presence[0])


def _crop_region(image: Bytes, region: Region, side_px: int, border_mode: int) -> Floats:
    """Resample `region` upright to (side_px, side_px, 3), with values from 0 to 1."""
    # Bilinear sampling aliases beyond a factor of two, so a large region is averaged down after.
    factor = min(4, max(1, round(region.side / side_px / 1.5)))
    sampled_px = factor * side_px
    matrix = region.rotation[:2, :2] * (region.side / sampled_px)
    first_pixel = region.map_to_image(np.full(2, 0.5 / sampled_px)) - 0.5
    crop = cv2.warpAffine(
        image,
        np.column_stack([matrix, first_pixel]),
        (sampled_px, sampled_px),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=border_mode,
    )
    if factor > 1:
        crop = cv2.resize(crop, (side_px, side_px), interpolation=cv2.INTER_AREA)
    return np.multiply(crop, np.float32(1 / 255), dtype=np.float32)


def _refine_points(fractions: Floats, heatmaps: Floats) -> tuple[Floats, Floats]:
    """Move points (39, 2) to their heatmap's centroid if a peak is near. Return the peaks too."""
    side = len(heatmaps)
    window = np.arange(-_HEATMAP_RADIUS, _HEATMAP_RADIUS + 1)
    cells = np.floor(fractions * side).astype(int)[..., None] + window
    is_inside = (cells >= 0) & (cells < side)
    columns, rows = cells.clip(0, side - 1).swapaxes(0, 1)
    channels = np.arange(len(fractions))[:, None, None]
    weights = _apply_sigmoid(heatmaps[rows[:, :, None], columns[:, None], channels])
    weights *= is_inside[:, 1, :, None] & is_inside[:, 0, None]
    marginals = np.stack([weights.sum(axis=1), weights.sum(axis=2)], axis=1)
    centroids = (marginals * cells).sum(axis=2) / (side * marginals.sum(axis=2) + 1e-9)
    peaks = weights.max(axis=(1, 2))
    return np.where(peaks[:, None] >= _MIN_HEATMAP_PEAK, centroids, fractions), peaks


def _apply_sigmoid(logits: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


@functools.cache
def _build_anchors() -> Floats:
    """Return the detector's anchors (2254, 2): cell centers, as fractions of its input's side."""
    anchors = []
    for cell_count, anchors_per_cell in ((28, 2), (14, 2), (7, 6)):
        centers = (np.arange(cell_count) + 0.5) / cell_count
        grid = np.stack(np.meshgrid(centers, centers), axis=-1).reshape(-1, 2)
        anchors.append(grid.repeat(anchors_per_cell, axis=0))
    return np.vstack(anchors)


def _run_network(name: str, pixels: Floats) -> list[Array]:
    """Return the outputs for one input image. LiteRT releases the GIL while it computes."""
    with _acquire_interpreter(name) as (interpreter, input_index, output_indices):
        interpreter.set_tensor(input_index, pixels[None])
        interpreter.invoke()
        return [interpreter.get_tensor(index)[0] for index in output_indices]


@contextmanager
def _acquire_interpreter(name: str) -> Iterator[Any]:
    """Yield an idle interpreter with its tensor indices. Each serves one thread at a time."""
    with _load_lock:
        idle = _idle_interpreters[name]
        entry = idle.pop() if idle else _create_interpreter(name)
    try:
        yield entry
    finally:
        idle.append(entry)


def _create_interpreter(name: str) -> tuple[Any, int, list[int]]:
    content = _load_network(name)
    from ai_edge_litert.interpreter import Interpreter  # Absent on Intel Macs.

    interpreter = Interpreter(model_content=content, num_threads=1)
    # LiteRT announces its CPU delegate on file descriptor 2, and has no setting to prevent that.
    stderr_copy = os.dup(2)
    try:
        with open(os.devnull, "wb") as null:  # noqa: PTH123
            os.dup2(null.fileno(), 2)
        interpreter.allocate_tensors()
    finally:
        os.dup2(stderr_copy, 2)
        os.close(stderr_copy)
    output_indices = [output["index"] for output in interpreter.get_output_details()]
    return interpreter, interpreter.get_input_details()[0]["index"], output_indices


@functools.cache
def _load_network(name: str) -> bytes:
    if (content := read_installed_network(name)) is None:
        ensure_networks()
        content = read_installed_network(name)
        assert content is not None
    return _remove_output(content, _SEGMENTATION_OUTPUT) if name == "body" else content


def _remove_output(content: bytes, output_index: int) -> bytes:
    """Remove an output of a network, and the operators that only it needs.

    The body network's segmentation mask takes a quarter of its time, and is not used.
    """
    import flatbuffers
    from ai_edge_litert.schema_py_generated import ModelT

    model = ModelT.InitFromPackedBuf(content, 0)
    graph = model.subgraphs[0]
    graph.outputs = np.delete(graph.outputs, output_index)
    required_tensors, required_operators = set(graph.outputs), []
    for operator in reversed(graph.operators):
        if required_tensors.intersection(operator.outputs):
            required_operators.append(operator)
            required_tensors.update(operator.inputs)
    graph.operators = required_operators[::-1]
    builder = flatbuffers.Builder(len(content))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
