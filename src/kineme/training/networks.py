"""The architectures of the deep baselines.

`Rnn`, the ResNets and `Vivit` classify whole clips (A.10): they map videos of shape (clips, time,
rows, columns) to logits of shape (clips, classes). `FrameCnn` classifies each frame (figure 3f-h).
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from kineme.simulate.stimuli import SIZE
from kineme.training.cell import run_cell

ATTENTION_HEAD_COUNT = 16
"""The paper gives 12 heads, but 12 does not divide its width of 1024."""
FRAME_CNN_HISTORY = 6
"""The number of earlier frames in the receptive field of `FrameCnn`: two per convolution."""

_TUBELET_SHAPE = (2, 7, 7)
"""The frames, rows and columns that make one token of `Vivit`."""
_ENCODER_LAYER_COUNT = 6
_BOTTLENECK_EXPANSION = 4
"""The ratio of a bottleneck block's output channels to its width, as in the standard ResNet-50."""


class Rnn(nn.Module):
    """The recurrent cell of equation 1 without pretraining, classified from its mean state.

    Parameters
    ----------
    class_count
        The number of logits.
    width
        The number of units.
    """

    def __init__(self, class_count: int, width: int) -> None:
        super().__init__()
        self.input_weights = nn.Parameter(torch.randn(SIZE * SIZE, width) / SIZE)
        self.recurrent_weights = nn.Parameter(torch.randn(width, width) * 0.5 / width**0.5)
        self.head = nn.Linear(width, class_count)

    def forward(self, videos: Tensor) -> Tensor:
        """Map `videos` (clips, time, 42, 42) to logits (clips, classes)."""
        initial_states = videos.new_zeros(len(videos), len(self.recurrent_weights))
        pixels = videos.flatten(2).transpose(0, 1)
        states = run_cell(pixels, initial_states, self.input_weights, self.recurrent_weights)
        logits: Tensor = self.head(states.mean(0))
        return logits


def build_resnet(
    class_count: int, width: int, *, block_counts: tuple[int, ...], use_bottleneck: bool
) -> nn.Module:
    """Build a ResNet whose convolutions are inflated to three dimensions.

    Parameters
    ----------
    class_count
        The number of logits.
    width
        The channel count of the first stage. It doubles in each later stage.
    block_counts
        The number of residual blocks in each stage.
    use_bottleneck
        Whether to use bottleneck blocks, as in ResNet-50, or basic blocks.
    """
    layers = [
        nn.Unflatten(1, (1, -1)),  # Adds the channel axis.
        _build_convolution(1, width, kernel_size=7, stride=(1, 2, 2)),
        nn.ReLU(),
        nn.MaxPool3d(3, stride=2, padding=1),
    ]
    channel_count = width
    for stage_index, block_count in enumerate(block_counts):
        for block_index in range(block_count):
            stride = 2 if stage_index > 0 and block_index == 0 else 1
            block = _ResidualBlock(channel_count, width * 2**stage_index, stride, use_bottleneck)
            layers.append(block)
            channel_count = block.out_channels
    layers += [nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(channel_count, class_count)]
    return nn.Sequential(*layers)


class Vivit(nn.Module):
    """The factorized encoder of Arnab et al. (2021): six layers over space, then six over time.

    Parameters
    ----------
    class_count
        The number of logits.
    width
        The size of a token, a multiple of `ATTENTION_HEAD_COUNT`.
    frame_count
        The number of frames of every input clip.
    """

    def __init__(self, class_count: int, width: int, frame_count: int) -> None:
        super().__init__()
        self.tubelet_embedding = nn.Conv3d(1, width, _TUBELET_SHAPE, stride=_TUBELET_SHAPE)
        token_grid = (frame_count // _TUBELET_SHAPE[0], (SIZE // _TUBELET_SHAPE[1]) ** 2)
        self.position_embedding = nn.Parameter(0.02 * torch.randn(*token_grid, width))
        self.spatial_encoder = _build_encoder(width)
        self.temporal_encoder = _build_encoder(width)
        self.head = nn.Linear(width, class_count)

    def forward(self, videos: Tensor) -> Tensor:
        """Map `videos` (clips, time, 42, 42) to logits (clips, classes)."""
        # Tokens have shape (clips, time, positions, width).
        tokens = self.tubelet_embedding(videos[:, None]).flatten(3).permute(0, 2, 3, 1)
        tokens = tokens + self.position_embedding
        time_tokens = self.spatial_encoder(tokens.flatten(0, 1)).mean(1)
        time_tokens = time_tokens.unflatten(0, tokens.shape[:2])
        logits: Tensor = self.head(self.temporal_encoder(time_tokens).mean(1))
        return logits


class FrameCnn(nn.Module):
    """A small causal 3D CNN with one classification head per readout of a pretraining task.

    Parameters
    ----------
    class_counts
        The number of classes of each head.
    """

    def __init__(self, class_counts: Iterable[int]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for in_channels, out_channels, size in ((1, 16, 5), (16, 32, 3), (32, 64, 3)):
            layers += [
                # The stimuli wrap around in space. Time is not padded.
                nn.CircularPad3d((size // 2,) * 4 + (0, 0)),
                nn.Conv3d(in_channels, out_channels, (3, size, size), (1, 2, 2), bias=False),
                nn.BatchNorm3d(out_channels),
                nn.ReLU(),
            ]
        self.features = nn.Sequential(*layers)
        # Each of the 64 maps of 6x6 is pooled to its maximum, 6 column means and 6 row means.
        self.hidden = nn.Sequential(nn.Linear(64 * (1 + 6 + 6), 128), nn.ReLU())
        self.heads = nn.ModuleList(nn.Linear(128, class_count) for class_count in class_counts)

    def forward(self, frames: Tensor) -> list[Tensor]:
        """Map `frames` (clips, time, 42, 42) to each head's logits (clips, time - 6, classes)."""
        maps = self.features(frames[:, None]).transpose(1, 2)
        # The maximum detects motion at any position, and the means encode the position.
        pooled = torch.cat([maps.amax((3, 4))[..., None], maps.mean(3), maps.mean(4)], dim=3)
        hidden = self.hidden(pooled.flatten(2))
        return [head(hidden).float() for head in self.heads]


class _ResidualBlock(nn.Module):
    """A basic or bottleneck block, with a projection shortcut where the shape changes."""

    def __init__(self, in_channels: int, width: int, stride: int, use_bottleneck: bool) -> None:
        super().__init__()
        if use_bottleneck:
            self.out_channels = _BOTTLENECK_EXPANSION * width
            self.residual = nn.Sequential(
                _build_convolution(in_channels, width, kernel_size=1),
                nn.ReLU(),
                _build_convolution(width, width, kernel_size=3, stride=stride),
                nn.ReLU(),
                _build_convolution(width, self.out_channels, kernel_size=1),
            )
        else:
            self.out_channels = width
            self.residual = nn.Sequential(
                _build_convolution(in_channels, width, kernel_size=3, stride=stride),
                nn.ReLU(),
                _build_convolution(width, width, kernel_size=3),
            )
        self.shortcut: nn.Module = nn.Identity()
        if stride != 1 or in_channels != self.out_channels:
            self.shortcut = _build_convolution(
                in_channels, self.out_channels, kernel_size=1, stride=stride
            )

    def forward(self, features: Tensor) -> Tensor:
        return torch.relu(self.residual(features) + self.shortcut(features))


def _build_convolution(
    in_channels: int, out_channels: int, *, kernel_size: int, stride: int | tuple[int, int, int] = 1
) -> nn.Module:
    """Build a padded 3D convolution with He initialization, followed by batch normalization."""
    convolution = nn.Conv3d(
        in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2, bias=False
    )
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
    return nn.Sequential(convolution, nn.BatchNorm3d(out_channels))


def _build_encoder(width: int) -> nn.Module:
    """Build a pre-norm transformer encoder without dropout."""
    layers = [
        nn.TransformerEncoderLayer(
            width,
            ATTENTION_HEAD_COUNT,
            dim_feedforward=4 * width,
            dropout=0.0,
            activation="gelu",
            batch_first=True,
            norm_first=True,
        )
        for _ in range(_ENCODER_LAYER_COUNT)
    ]
    return nn.Sequential(*layers, nn.LayerNorm(width))
