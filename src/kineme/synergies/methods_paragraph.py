"""The methods paragraph of a fit or a study, for a manuscript."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kineme.synergies import decoding
from kineme.synergies.bootstrap import CONFIDENCE
from kineme.synergies.envelopes import format_names
from kineme.synergies.model_protocol import format_rank
from kineme.synergies.rank import describe_rule

if TYPE_CHECKING:
    from kineme.synergies.result import SynergyFit

_HALS = "hierarchical alternating least squares"
_ALGORITHM_BY_MODEL = {
    "cp": "Gain-modulated synergies (Salatiello and Giese 2024) were extracted by non-negative "
    f"canonical polyadic decomposition, with {_HALS}",
    "spatial": "Spatial synergies were extracted by non-negative matrix factorization, with "
    + _HALS,
    "temporal": "Temporal synergies were extracted by non-negative matrix factorization, with "
    + _HALS,
    "space-by-time": "Space-by-time synergies (Delis et al. 2014) were extracted by sample-based "
    f"non-negative matrix tri-factorization, with {_HALS}",
    "mixed-matrix": "Synergies with signed weights and non-negative coefficients were extracted by "
    "mixed-matrix factorization (Scano, Mira and d'Avella 2022), with block coordinate descent "
    "and an L1 penalty on the coefficients",
    "time-varying": "Time-varying synergies (d'Avella, Saltiel and Bizzi 2003), with an amplitude "
    "and an onset delay in each trial, were extracted by block coordinate descent",
}


def describe_fits(fits: Sequence["SynergyFit"]) -> str:
    """Describe the data, the exclusions, and the algorithm and result of each of `fits`.

    Parameters
    ----------
    fits
        Fits of the same envelopes.
    """
    labels, settings = fits[0].labels, fits[0].settings
    version = "" if settings is None else f" {settings.version}"
    sentences = [
        f"The data ({labels.describe_size()}) were analysed with kineme{version}.",
        f"The channels were {format_names(labels.muscles, len(labels.muscles))}.",
    ]
    if fits[0].channel_scales is None:
        sentences.append("They were not rescaled.")
    for fit in fits:
        sentences += [describe_algorithm(fit), *_describe_results(fit)]
    sentences.append(
        "R² is 1 - SSE / SST about the grand mean, and the variance accounted for (VAF) the same "
        "about zero."
    )
    return " ".join([*sentences, *dict.fromkeys(note for fit in fits for note in fit.notes)])


def describe_algorithm(fit: "SynergyFit") -> str:
    """Describe the model, the solver and the rank rule of `fit`, without any of its results."""
    settings = fit.settings
    if settings is None:
        return f"The coefficients of the {fit.model} model were fitted by least squares."
    sentences = [
        f"{_ALGORITHM_BY_MODEL.get(fit.model, f'The {fit.model} model was fitted')}, keeping the "
        f"best of {settings.starts} random initializations (seed {settings.seed})."
    ]
    if fit.decomposition.spatiotemporal is not None:
        sentences.append(
            f"Each synergy lasted {fit.decomposition.spatiotemporal.shape[2]} samples."
        )
    if names := settings.non_negative:
        sentences.append(f"The weights of {', '.join(names)} were kept non-negative.")
    if fit.curve is None or fit.curve.rule is None:
        sentences.append("The rank was set by the authors.")
    else:
        sentences.append(f"The rank was {describe_rule(fit.curve.rule, settings.thresholds)}.")
    return " ".join(sentences)


def _describe_results(fit: "SynergyFit") -> list[str]:
    """Return sentences on the rank and scores of `fit`, its intervals and its decoding."""
    scores = f"R² = {fit.r2:.3f} and VAF = {fit.vaf:.3f}"
    sentences = [f"Rank {format_rank(fit.rank)} gave {scores}."]
    if fit.curve is not None and fit.curve.rule is not None:
        sentences = [
            f"Of the ranks up to {format_rank(fit.curve.ranks[-1])}, this gave "
            f"{format_rank(fit.rank)}, with {scores}."
        ]
    if (intervals := fit.intervals) is not None:
        sentences.append(
            f"Pointwise {CONFIDENCE:.0%} percentile intervals on the modules come from "
            f"{intervals.resample_count} bootstrap resamples of {intervals.unit}, each refitted "
            "and matched to the modules by cosine similarity."
        )
    if (result := fit.decoding) is not None:
        sentences.append(
            f"The {len(result.conditions)} conditions were decoded from single-trial coefficients "
            "by linear discriminant analysis with Ledoit-Wolf shrinkage, in stratified "
            f"{decoding.FOLD_COUNT}-fold cross-validation with the modules fitted inside each "
            f"fold; the balanced accuracy was {result.accuracy:.3f} (chance {result.chance:.3f})."
        )
    return sentences
