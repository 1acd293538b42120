"""A pretrained recurrent module: its weights, its inference and its file format."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from kineme.arrays import Array, Bytes, Floats
from kineme.errors import InputError
from kineme.io.archive import read_archive, write_archive
from kineme.modules.cell import PackedWeights, run_cell

FORMAT_VERSION = 1
_WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
_CACHE_LINE_BYTES = 64


@dataclass(frozen=True, eq=False)
class Module:
    """The weights of a recurrent cell (equation 1) and of its linear readouts (equation 4).

    Parameters
    ----------
    input_weights
        Shape (inputs, units), with one input per pixel of a frame.
    recurrent_weights
        Shape (units, units). The compiled cell needs an even number of units.
    readouts
        Weights of shape (classes, units), by readout name.
    settings
        The pretraining task, seed and scores, as JSON values.

    Raises
    ------
    InputError
        If the unit count is odd, or differs between the matrices.
    """

    input_weights: Floats
    recurrent_weights: Floats
    readouts: Mapping[str, Floats]
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        unit_count = len(self.recurrent_weights)
        if unit_count % 2:
            cause = f"the module has {unit_count} units, which is an odd number"
            raise InputError(cause, "Use an even unit count.")
        for name, weights in self.get_named_weights().items():
            if weights.shape[1:] != (unit_count,):
                cause = (
                    f"the module's {name!r} weights have shape {weights.shape}, "
                    f"but it has {unit_count} units"
                )
                raise InputError(cause, "Give every weight matrix one column per unit.")

    @property
    def parameter_count(self) -> int:
        """The total number of input, recurrent and readout weights."""
        return sum(weights.size for weights in self.get_named_weights().values())

    @functools.cached_property
    def packed_weights(self) -> PackedWeights:
        """The cell's weights in the layout of the compiled loops."""
        return PackedWeights.from_matrices(self.input_weights, self.recurrent_weights)

    def compute_states(self, frames: Bytes, initial_states: Floats | None = None) -> Floats:
        """Run the module over a batch of binary frame sequences.

        Parameters
        ----------
        frames
            Shape (sequences, time, ...), with as many pixels per frame as the module has inputs.
        initial_states
            Broadcastable to (sequences, units), and zero by default. Pass the last states of an
            earlier call to continue it.

        Returns
        -------
        Floats
            The state after each frame, shape (sequences, time, units).

        Raises
        ------
        InputError
            If the pixel count of a frame differs from the module's input count.
        """
        pixels = np.ascontiguousarray(frames, np.uint8).reshape(*frames.shape[:2], -1)
        pixel_count, input_count = pixels.shape[2], len(self.input_weights)
        if pixel_count != input_count:
            cause = f"each frame has {pixel_count} pixels, but the module has {input_count} inputs"
            raise InputError(cause, f"Give frames of {input_count} pixels.")
        first_states = np.zeros((len(frames), len(self.recurrent_weights)), np.float32)
        if initial_states is not None:
            first_states[...] = initial_states
        return run_cell(pixels, first_states, self.packed_weights)

    def compute_probabilities(self, states: Floats, readout: str) -> Floats:
        """Apply a readout and a softmax (equations 4 and 5).

        Parameters
        ----------
        states
            Shape (..., units).
        readout
            A key of `readouts`.

        Returns
        -------
        Floats
            Class probabilities, shape (..., classes).
        """
        return softmax(states @ self.readouts[readout].T)

    def to_arrays(self) -> dict[str, Array]:
        """Return the weights in half precision, by their array names in files."""
        named_weights = self.get_named_weights()
        return {name: weights.astype(np.float16) for name, weights in named_weights.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], settings: Mapping[str, Any]) -> Self:
        """Build a module from named arrays.

        The weights are rounded to half precision, so saving and loading does not change results.

        Parameters
        ----------
        arrays
            "input", "recurrent", and "readout.NAME" for each readout, as from `to_arrays`.
        settings
            The module's `settings`.
        """
        weights = {name: _round_and_align(array) for name, array in arrays.items()}
        readouts = select_by_prefix("readout", weights)
        return cls(weights["input"], weights["recurrent"], readouts, settings)

    def save(self, path: str | Path) -> None:
        """Write a module file atomically to `path`, replacing any existing file."""
        write_archive(Path(path), "module", FORMAT_VERSION, self.settings, self.to_arrays())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read the module file at `path`.

        Raises
        ------
        InputError
            If the file is missing, corrupt, of another kind or of a newer format.
        """
        settings, arrays = read_archive(Path(path), "module", FORMAT_VERSION)
        return cls.from_arrays(arrays, settings)

    def get_named_weights(self) -> dict[str, Floats]:
        """Return every weight matrix by its array name in files."""
        readouts = {f"readout.{name}": weights for name, weights in self.readouts.items()}
        return {"input": self.input_weights, "recurrent": self.recurrent_weights, **readouts}


def list_bundled_modules() -> list[str]:
    """Return the sorted names of the modules that are bundled with kineme."""
    return sorted(path.stem for path in _WEIGHTS_DIRECTORY.glob("*.safetensors"))


@functools.cache
def shipped(name: str) -> Module:
    """Load a bundled module. Later calls return the same instance.

    Parameters
    ----------
    name
        One of `list_bundled_modules()`.

    Raises
    ------
    InputError
        If no bundled module has this name.
    """
    bundled_names = list_bundled_modules()
    if name not in bundled_names:
        remedy = f"Use one of {', '.join(bundled_names)}, or add yours to the recipe's modules."
        raise InputError(f"there is no module {name!r}", remedy)
    return Module.load(_WEIGHTS_DIRECTORY / f"{name}.safetensors")


def softmax(scores: Floats) -> Floats:
    """Convert `scores` (..., classes) to probabilities along the last axis, without overflow."""
    exponentials = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=-1, keepdims=True))


def select_by_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return the `arrays` whose names start with `prefix` and a dot, with that part removed.

    Examples
    --------
    >>> list(select_by_prefix("readout", {"input": np.eye(2), "readout.x": np.eye(2)}))
    ['x']
    """
    dotted_prefix = f"{prefix}."
    return {
        name.removeprefix(dotted_prefix): array
        for name, array in arrays.items()
        if name.startswith(dotted_prefix)
    }


def _round_and_align(weights: Array) -> Floats:
    """Round `weights` to float16, and return them as float32 that starts on a cache line."""
    # A vector load that straddles two cache lines costs twice as much.
    item_size = np.dtype(np.float32).itemsize
    buffer = np.empty(weights.size + _CACHE_LINE_BYTES // item_size, np.float32)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES // item_size
    aligned_weights = buffer[offset : offset + weights.size].reshape(weights.shape)
    aligned_weights[...] = weights.astype(np.float16, copy=False)
    return aligned_weights
