"""Perturbations and fixed points of systems whose behavior is known in closed form."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kineme.dynamics.fixed_points import fixed_points, jacobian
from kineme.dynamics.manifold import fit_manifold
from kineme.dynamics.perturbations import (
    Recovery,
    draw_perturbations,
    flow_field,
    recovery,
    restoring,
)
from kineme.dynamics.relaxation import relaxation
from kineme.dynamics.stepping import repeat_frames, run, run_clips, step_of
from kineme.modules.module import Module
from kineme.training.cell import run_cell

RNG = np.random.default_rng(0)
ANGLES = 2 * np.pi * np.arange(8) / 8
ELLIPSE = np.c_[2 * np.cos(ANGLES), np.sin(ANGLES), np.zeros(8)]
RADIUS = np.sqrt(2**2 / 2 + 1 / 2)
MANIFOLD = fit_manifold(ELLIPSE[:, None].repeat(4, 1), {"a": np.arange(8)[:, None].repeat(4, 1)})
MODULE = Module.from_arrays(
    {"input": RNG.normal(0, 0.5, (6, 10)), "recurrent": RNG.normal(0, 0.3, (10, 10))}, {}
)


def make_leaky_integrator(decay):
    return lambda states, frames: decay * states + (1 - decay) * frames


@given(st.floats(0.05, 0.9))
def test_recovery_of_leaky_integrator_is_geometric(decay):
    perturbations = draw_perturbations(ELLIPSE, 0.5, np.random.default_rng(1))
    expected_norms = np.linalg.norm(ELLIPSE, axis=1) / 2
    np.testing.assert_allclose(np.linalg.norm(perturbations, axis=1), expected_norms)
    step = make_leaky_integrator(decay)
    result = recovery(step, ELLIPSE, repeat_frames(ELLIPSE, 30), perturbations)
    np.testing.assert_allclose(result.remaining[3], decay ** np.arange(1, 31), atol=1e-9)
    assert decay**result.steps <= 0.1 + 1e-9
    assert decay ** (result.steps - 1) > 0.1 - 1e-9


def test_temporary_return_does_not_count_as_recovery():
    assert Recovery(np.array([[0.5, 0.05, 0.2, 0.05]])).steps == 4
    assert Recovery(np.array([[0.5, 0.05, 0.2]])).steps is None


@pytest.mark.parametrize(("decay", "angle_deg"), [(0.5, 180), (1.1, 0)])
def test_restoring_force_matches_closed_form(decay, angle_deg):
    heights = np.linspace(0.1, 0.8, 8)
    perturbed = ELLIPSE + heights[:, None] * [0, 0, 1]
    force = restoring(make_leaky_integrator(decay), MANIFOLD, perturbed, repeat_frames(ELLIPSE, 10))
    np.testing.assert_allclose(force.angle_deg, angle_deg, atol=0.01)
    np.testing.assert_allclose(force.distance, heights / RADIUS)
    np.testing.assert_allclose(force.speed, force.distance * abs(1 - decay**10) / 10)
    assert force.correlation == pytest.approx(1)


def test_flow_field_points_toward_input():
    states = ELLIPSE[1:2]
    field = flow_field(make_leaky_integrator(0.5), MANIFOLD, states, repeat_frames(states, 2))
    expected_updates = (field.unperturbed_mean - field.points) * 0.75 / 2
    np.testing.assert_allclose(field.updates, expected_updates, atol=1e-9)


def test_states_decay_without_input():
    frames = repeat_frames(np.zeros_like(ELLIPSE), 5)
    result = relaxation(make_leaky_integrator(0.5), MANIFOLD, ELLIPSE, frames)
    initial_spread = np.linalg.norm(ELLIPSE, axis=1).mean() / RADIUS
    np.testing.assert_allclose(result.spread, initial_spread * 0.5 ** np.arange(1, 6))
    np.testing.assert_allclose(result.displacement, initial_spread - result.spread)


@pytest.mark.parametrize("eigenvalues", [[0.5, -0.2, 0.8], [0.5, -0.2, -1.05]])
def test_finds_attracting_and_repelling_fixed_points(eigenvalues):
    matrix = np.diag(eigenvalues) + np.triu(np.ones((3, 3)), 1)
    result = fixed_points(lambda h, x: h @ matrix.T + x, np.ones((2, 3)), ELLIPSE[:2])
    expected_states = np.linalg.solve(np.eye(3) - matrix, ELLIPSE[:2].T).T
    np.testing.assert_allclose(result.states, expected_states, atol=1e-3)
    np.testing.assert_allclose(np.sort(result.eigenvalues[1].real), sorted(eigenvalues), atol=1e-6)


def test_constant_drift_has_no_fixed_point():
    result = fixed_points(lambda h, x: h + x, np.ones((2, 3)), ELLIPSE[:2])
    assert not result.converged.any()
    assert result.spectral_radii.shape == (0,)


def test_jacobian_matches_automatic_differentiation():
    state, frame = np.linspace(-1, 2, 10, dtype=np.float32), np.array([1, 0, 1, 1, 0, 0], np.uint8)
    pixels, *weights = map(torch.tensor, (frame, MODULE.input_weights, MODULE.recurrent_weights))
    expected = torch.autograd.functional.jacobian(
        lambda h: run_cell(pixels.float()[None, None], h[None], *weights)[0, 0], torch.tensor(state)
    )
    np.testing.assert_allclose(jacobian(step_of(MODULE), state, frame), expected, atol=1e-3)


def test_step_function_matches_module_on_clips_of_any_length():
    rng, start = np.random.default_rng(2), np.zeros(10, np.float32)
    lengths = rng.integers(1, 9, 40)
    clips = [rng.integers(2, size=(length, 2, 3), dtype=np.uint8) for length in lengths]
    for clip, states in zip(clips, run_clips(step_of(MODULE), clips, start), strict=True):
        np.testing.assert_allclose(states, MODULE.compute_states(clip[None])[0], atol=1e-5)
    assert run(step_of(MODULE), clips[0][None], start).shape == (1, len(clips[0]), 10)


def test_example_network_of_docs_has_one_loop_and_stable_fixed_points():
    guide = (Path(__file__).parents[2] / "docs" / "modules.md").read_text("utf-8")
    namespace = {}
    exec(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)[-1], namespace)
    assert (namespace["loops"], namespace["voids"]) == (1, 0)
    assert (namespace["radii"] < 1).tolist() == [True] * 12
