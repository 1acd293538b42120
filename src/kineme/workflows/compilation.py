"""Compilation of the demo's loops on several cores, for the first run after an installation.

numba compiles one function at a time per process. Other processes therefore run some of the loops
on small inputs, and leave their machine code in the disk cache.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kineme.io.recordings import Events, RecordingKind, Video
from kineme.progress import ProgressCallback
from kineme.runtime.jit import is_cache_empty
from kineme.runtime.parallel import cores
from kineme.runtime.processes import run_in_background
from kineme.simulate.rendering import rasterize_capsules

_SIZE, _RATE_HZ = (192, 144), 25


class Compilation(NamedTuple):
    """Each function returns once the loops of that analysis are compiled, or will be on use."""

    finish_synergies: Callable[[], None]
    finish_recognition: Callable[[], None]


@contextmanager
def compile_in_parallel(progress: ProgressCallback) -> Iterator[Compilation]:
    """Start to compile in the background, unless the simulator is compiled or there is one core.

    Parameters
    ----------
    progress
        Called before each wait.
    """
    if cores() < 2 or not is_cache_empty(rasterize_capsules):
        yield Compilation(lambda: None, lambda: None)
        return
    with (
        run_in_background(compile_synergies) as wait_for_synergies,
        run_in_background(compile_templates) as wait_for_templates,
    ):

        def finish_synergies() -> None:
            progress("compiling", 0, 3)
            _compile_descriptors()  # This process would only wait otherwise.
            progress("compiling", 1, 3)
            wait_for_synergies()
            progress("compiling", 2, 3)

        def finish_recognition() -> None:
            wait_for_templates()
            progress("compiling", 3, 3)

        yield Compilation(finish_synergies, finish_recognition)


def compile_templates() -> None:
    """Run the loops that only training needs."""
    from kineme.recognition.recipes import MOTION

    for recording in _simulate_oscillation().values():
        for template in MOTION.templates.values():
            template.compute_template(recording, None)


def compile_synergies() -> None:
    """Run the solver of the paper's four models. This also builds matplotlib's list of fonts."""
    import matplotlib.font_manager  # noqa: F401

    from kineme import synergies
    from kineme.simulate.reaching import simulate_reaching

    synergies.fit(simulate_reaching(modules=1, samples=20).envelopes, rank=1)


def _compile_descriptors() -> None:
    from kineme.recognition.pipeline import Pipeline
    from kineme.recognition.recipes import MOTION

    for kind, recording in _simulate_oscillation().items():
        pipeline = Pipeline.from_recipe(replace(MOTION, templates={}), kind, None, None)
        pipeline.extract_recording_features(recording)


def _simulate_oscillation() -> dict[RecordingKind, Video | Events]:
    """Return four cycles of a square that moves from side to side. No compiled loop draws it."""
    frames = np.full((5 * _RATE_HZ, *_SIZE[::-1]), 60, np.uint8)
    for index, frame in enumerate(frames):
        left = round(80 + 30 * np.sin(8 * np.pi * index / len(frames)))
        frame[50:80, left : left + 30] = 200
    changes = np.diff(frames.astype(np.int16), axis=0)
    index, y, x = np.repeat(np.nonzero(changes), 3, axis=1)
    is_brighter = changes[index, y, x] > 0
    return {
        RecordingKind.VIDEO: Video.from_array(frames, _RATE_HZ),
        RecordingKind.EVENTS: Events.from_arrays(index / _RATE_HZ, x, y, is_brighter, _SIZE),
    }
