"""Weight sharing during pretraining, which lets a module learn from far fewer frames.

The exported module has ordinary dense weights, so equation 1 and its inference are unchanged.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kineme.errors import InputError
from kineme.modules.tasks import Task

_SYMMETRY_COUNT = 8
"""The rotations and reflections of a square."""


class WeightSharing:
    """The linear map from the trained parameters to the weights of the cell.

    Parameters
    ----------
    task
        Its `input_block_px` and `is_symmetric` select what is shared.
    frame_shape
        The shape of one frame: (..., rows, columns).
    device
        Where the parameters are.

    Raises
    ------
    InputError
        If `frame_shape` or `task.units` does not allow that sharing.
    """

    def __init__(self, task: Task, frame_shape: tuple[int, ...], device: torch.device) -> None:
        self._frame_shape, self._block_px = frame_shape, task.input_block_px
        *channels, height, width = frame_shape
        if height % self._block_px or width % self._block_px:
            cause = f"`input_block_px={self._block_px}` does not divide frames of {width}x{height}"
            raise InputError(cause, "Use `input_block_px=1`.")
        if task.is_symmetric and (height != width or task.units % _SYMMETRY_COUNT):
            raise InputError(
                f"`is_symmetric=True` needs square frames and a multiple of {_SYMMETRY_COUNT} "
                f"units, but there are frames of {width}x{height} and {task.units} units",
                "Change those, or use `is_symmetric=False`.",
            )
        block_shape = (*channels, height // self._block_px, width // self._block_px)
        blocks = np.arange(math.prod(block_shape)).reshape(block_shape)
        images = [blocks]
        if task.is_symmetric:
            images = [
                np.rot90(b, k, (-2, -1)) for b in (blocks, blocks[..., ::-1]) for k in range(4)
            ]
        permutations = np.reshape(images, (len(images), -1))
        # relative[g, h] is the symmetry that, followed by g, gives h.
        compositions = permutations[:, permutations]
        matches = (compositions[None] == permutations[:, None, None]).all(axis=-1)
        relative = matches.argmax(axis=1).T
        pixel_blocks = blocks.repeat(self._block_px, -2).repeat(self._block_px, -1).ravel()
        self._permutations, self._relative, self._pixel_blocks = (
            torch.tensor(indices, device=device)
            for indices in (permutations.T.copy(), relative, pixel_blocks)
        )

    def reduce_weights(self, input_weights: Tensor, recurrent_weights: Tensor) -> list[Tensor]:
        """Return parameters that give the first units about the weights of a `Module`."""
        unit_count = len(recurrent_weights) // len(self._relative)
        block_sums = self.sum_blocks(input_weights[:, :unit_count].T)
        return [(block_sums.T / self._block_px**2).contiguous(), recurrent_weights[:unit_count]]

    def expand_weights(
        self, input_parameters: Tensor, recurrent_parameters: Tensor
    ) -> list[Tensor]:
        """Return the input weights (blocks, units) and the recurrent weights (units, units)."""
        symmetry_count, unit_count = len(self._relative), recurrent_parameters.shape[1]
        input_weights = input_parameters.index_select(0, self._permutations.flatten())
        by_source = recurrent_parameters.unflatten(1, (symmetry_count, -1))
        pairs = by_source.index_select(1, self._relative.flatten())
        recurrent_weights = pairs.unflatten(1, (symmetry_count, -1)).transpose(0, 1)
        return [input_weights.reshape(-1, unit_count), recurrent_weights.reshape(-1, unit_count)]

    def expand_blocks(self, input_weights: Tensor) -> Tensor:
        """Convert `input_weights` (blocks, units) to (pixels, units)."""
        return input_weights[self._pixel_blocks]

    def sum_blocks(self, pixels: Tensor) -> Tensor:
        """Sum flat frames (..., pixels) within each block, which gives (..., blocks)."""
        if self._block_px == 1:
            return pixels
        images = pixels.reshape(-1, 1, *self._frame_shape[-2:])
        sums = functional.avg_pool2d(images, self._block_px, divisor_override=1)
        return sums.reshape(*pixels.shape[:-1], -1)
