"""The registry of synergy models, and operations that apply to any of them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from kineme.arrays import Floats
from kineme.errors import InputError
from kineme.synergies.envelopes import EnvelopeTensor, format_names
from kineme.synergies.mixed_matrix import MixedMatrixModel
from kineme.synergies.model_protocol import Decomposition, Rank, SynergyModel, format_rank
from kineme.synergies.multilinear import CpModel, SpaceByTimeModel, SpatialModel, TemporalModel
from kineme.synergies.time_varying import TimeVaryingModel

MODELS: dict[str, SynergyModel] = {
    model.name: model
    for model in (
        CpModel(),
        SpatialModel(),
        TemporalModel(),
        SpaceByTimeModel(),
        MixedMatrixModel(),
        TimeVaryingModel(),
    )
}
"""Every model, by name."""

PAPER_MODELS = ("cp", "spatial", "temporal", "space-by-time")
"""The models of Salatiello and Giese (2024), which a study compares by default."""

# Input limits, which bound the time and memory of a fit.
MAX_RANK = 64
"""Modules of one kind."""
MAX_TERMS = 1024
"""The product of a pair of ranks."""


def get_model_by_name(name: str) -> SynergyModel:
    """Return the model registered as `name`.

    Raises
    ------
    InputError
        If there is none.
    """
    if name not in MODELS:
        raise InputError(f"there is no model {name!r}", f"Choose from {', '.join(MODELS)}.")
    return MODELS[name]


def configure_model(
    model: SynergyModel, tensor: EnvelopeTensor, duration: float, non_negative: Sequence[str]
) -> SynergyModel:
    """Return `model` with those of the options that apply to it.

    Parameters
    ----------
    model
        An item of `MODELS`.
    tensor
        The envelopes to fit.
    duration, non_negative
        As in `fit`.

    Raises
    ------
    InputError
        If an option is invalid, or `model` needs a time course that `tensor` lacks.
    """
    if needs_time_course(model) and tensor.values.shape[2] == 1:
        cause = f"the {model.name} model needs time courses, and a trial has one value per muscle"
        raise InputError(cause, "Use `model='spatial'`.", tensor.source)
    if not 0 < duration <= 1:
        remedy = "Pass a value above 0 and up to 1, such as `duration=0.5`."
        raise InputError(f"`duration={duration}` is not a fraction of the trial", remedy)
    if unknown_names := [name for name in non_negative if name not in tensor.labels.muscles]:
        cause = f"`non_negative=` names {format_names(unknown_names)}, which the data lack"
        raise InputError(cause, f"Choose from {format_names(tensor.labels.muscles, 64)}.")
    if isinstance(model, TimeVaryingModel):
        return replace(model, duration=duration)
    if isinstance(model, MixedMatrixModel):
        return replace(model, non_negative=tuple(non_negative))
    return model


def needs_time_course(model: SynergyModel) -> bool:
    """Return whether `model` is meaningless for one value per muscle and trial."""
    return "spatial" not in model.module_kinds


def are_all_signed(names: Collection[str]) -> bool:
    """Return whether `names` is not empty, and all the models in it take negative values."""
    return bool(names) and all(get_model_by_name(name).is_signed for name in names)


def get_rank_limits(model: SynergyModel, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the highest accepted rank: `model.max_rank(shape)`, capped at `MAX_RANK`.

    Parameters
    ----------
    model
        The model to fit.
    shape
        The (muscle, trial, time) shape of the envelopes.
    """
    return tuple(min(limit, MAX_RANK) for limit in model.max_rank(shape))


def validate_rank(model: SynergyModel, rank: Rank, tensor: EnvelopeTensor) -> Rank:
    """Return `rank` in the form that `model` takes.

    Parameters
    ----------
    model
        The model to fit.
    rank
        The requested rank. A single number is repeated for a model whose rank is a pair,
        unless a trial has one sample, and so one temporal module.
    tensor
        The envelopes to fit, whose shape limits the rank.

    Raises
    ------
    InputError
        If `rank` is malformed or too high.
    """
    limits = get_rank_limits(model, tensor.values.shape)
    is_pair = len(limits) == 2
    counts = np.atleast_1d(rank).tolist()
    if is_pair and len(counts) == 1:
        counts.append(1 if tensor.values.shape[2] == 1 else counts[0])
    if len(counts) != len(limits) or not all(isinstance(n, int) and n > 0 for n in counts):
        raise InputError(
            f"{format_rank(rank)} is not a rank of the {model.name} model",
            "Set `rank=` to a positive integer; only space-by-time takes a pair.",
        )
    if np.greater(counts, limits).any() or math.prod(counts) > MAX_TERMS:
        muscle_count, trial_count, sample_count = tensor.values.shape
        product_limit = f", with a product up to {MAX_TERMS}" if is_pair else ""
        raise InputError(
            f"rank {format_rank(rank)} is too high for the {model.name} model of {muscle_count} "
            f"muscles x {trial_count} trials x {sample_count} samples",
            f"Choose at most {format_rank(limits)}{product_limit}.",
            tensor.source,
        )
    return (counts[0], counts[1]) if is_pair else int(counts[0])


def get_rank_for_model(
    model: str, rank: Rank | str | None, models: Collection[str]
) -> Rank | str | None:
    """Return the part of `rank` that applies to one of several models fitted together.

    Parameters
    ----------
    model
        The name of the model.
    rank
        The rank or rule requested for all `models`. Only a (spatial, temporal) pair is split.
    models
        The names of all models being fitted. Without space-by-time among them a pair is returned
        unchanged, for `validate_rank` to reject.
    """
    if not isinstance(rank, tuple) or "space-by-time" not in models:
        return rank
    ranks: dict[str, Rank] = {"spatial": rank[0], "temporal": rank[-1], "space-by-time": rank}
    return ranks.get(model, max(rank))


def compute_activations(model: SynergyModel, decomposition: Decomposition) -> Floats:
    """Compute the time course that drives each spatial module.

    Parameters
    ----------
    model
        A model with "spatial" in its `module_kinds`.
    decomposition
        A fit of that model.

    Returns
    -------
    Floats
        Shape (trial, module, time), in the unit of the envelopes.
    """
    if decomposition.spatial is None:
        raise ValueError(f"decomposition.spatial is None for the {model.name} model.")
    # With identity weights, each "muscle" of the reconstruction is one module's activation.
    identity = np.eye(len(decomposition.spatial))
    return model.reconstruct(replace(decomposition, spatial=identity)).swapaxes(0, 1)
