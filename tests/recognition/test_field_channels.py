"""The channels of the motion field, against scipy and against scenes with known motion."""

import numpy as np
import pytest
from scipy.ndimage import correlate

from kineme.frames.alignment import AlignedFrames
from kineme.modules.module import shipped
from kineme.recognition.descriptors import TILE_RUN, FieldHistogram, ReadoutCode
from kineme.recognition.module_outputs import ModuleOutputs


def build_outputs(changes):
    return ModuleOutputs(AlignedFrames({"changes": changes}), {"tile": shipped("tile")})


def draw_rotating_limb(pivot_x=30, pivot_y=60):
    """Return the signed changes of a limb that points up and right, and turns counterclockwise."""
    y, x = np.mgrid[:96, :96]
    angles = 0.5 + 0.004 * np.arange(14)[:, None, None] ** 2
    points = ((x - pivot_x) + 1j * (pivot_y - y)) * np.exp(-1j * angles)
    differences = np.diff((np.abs(points - points.real.clip(0, 32)) < 3).astype(int), axis=0)
    return np.stack([differences > 0, differences < 0], axis=1).astype(np.uint8)


def test_edge_orientation_equals_the_structure_tensor_from_scipy():
    changes = (np.random.default_rng(0).random((2, 2, 16, 24)) < 0.1).astype(np.uint8)
    field = build_outputs(changes).get_motion_field(TILE_RUN)
    kernel = np.outer([1, 4, 6, 4, 1], [-1, -2, 0, 2, 1]) / 16
    signs = changes[:, 0] - changes[:, 1].astype(float)
    gx, gy = (correlate(signs, weights[None], mode="nearest") for weights in (kernel, kernel.T))
    tensors = ((gx + 1j * gy) ** 2).reshape(2, 4, 4, 6, 4).mean(axis=(2, 4))
    tensors = tensors[field.frame_index, field.row, field.column]
    expected = tensors / (np.abs(tensors) + 0.1)
    np.testing.assert_allclose(field.edge_orientation @ [1, 1j], expected, atol=1e-5)


def test_tile_reads_the_direction_of_a_limb_and_of_its_motion():
    field = build_outputs(draw_rotating_limb()).get_motion_field(TILE_RUN)
    limb_deg, motion_deg = (
        np.angle(field.motion_magnitude @ vectors @ [1, 1j], deg=True)
        for vectors in (field.limb_direction, field.mean_direction)
    )
    assert limb_deg == pytest.approx(52, abs=20)
    assert motion_deg == pytest.approx(142, abs=20)


@pytest.mark.parametrize("channel", ["velocity", "acceleration", "limb", "edge"])
def test_mirror_invariant_histogram_matches_the_mirrored_clip(channel):
    changes = draw_rotating_limb()
    descriptor = FieldHistogram(channel, weight_by_speed=True, mirror_invariant=True)
    original, mirrored, flipped = (
        descriptor.compute_features(build_outputs(frames)).astype(float)
        for frames in (changes, changes[..., ::-1], changes[..., ::-1, :])
    )
    assert np.linalg.norm(original - mirrored) < 0.6 * np.linalg.norm(original - flipped)


def test_tracked_histogram_is_invariant_to_position():
    descriptor = FieldHistogram("state", "track", grid_size=3, weight_by_speed=True)
    first, second = (
        descriptor.compute_features(build_outputs(draw_rotating_limb(*pivot)))
        for pivot in ((30, 60), (46, 72))
    )
    np.testing.assert_allclose(first, second, atol=1e-3)


def test_code_binned_by_motion_ignores_a_trailing_pause():
    frames = np.zeros((40, 42, 42), np.uint8)
    for frame in range(14):
        frames[frame, 8:34, 2 * frame : 2 * frame + 3] = 1
    descriptor = ReadoutCode("direction", ("direction",), bin_by_motion=True)
    short, padded = (
        descriptor.compute_features(
            ModuleOutputs(AlignedFrames({"coarse": clip}), {"direction": shipped("direction")})
        )
        for clip in (frames[:15], frames)
    )
    np.testing.assert_allclose(short, padded, atol=0.01)
