"""An analysis as JSON values, which the JSON output, the terminal and the page all show.

The keys are public, so each is written out here and none is derived from an attribute's name.
"""

from typing import Any, TypeAlias

import numpy as np

from kineme.arrays import Array
from kineme.dynamics.analysis import TRAINED_MODEL, UNTRAINED_MODEL, Analysis
from kineme.dynamics.confinement import Confinement
from kineme.dynamics.generalisation import POSITION_ERROR, Axis, Generalisation
from kineme.dynamics.manifold import COMPONENT_COUNT
from kineme.dynamics.perturbations import RELAXATION_STEPS
from kineme.dynamics.synthetic import CONTINUED_MOTION, ReadoutScores, SyntheticAnalysis
from kineme.dynamics.traces import compute_median_error_px
from kineme.dynamics.transfer import TransferAnalysis

Summary: TypeAlias = dict[str, Any]


def summary(analysis: Analysis) -> Summary:
    """Convert an analysis to JSON values. What was not measured is None.

    Parameters
    ----------
    analysis
        The result of `analyze`.
    """
    maps, transfer = analysis.generalisation, analysis.transfer
    return {
        **_summarize_synthetic(analysis.synthetic[TRAINED_MODEL]),
        "untrained": _summarize_synthetic(analysis.synthetic[UNTRAINED_MODEL]),
        "generalisation": _summarize_generalisation(maps) if maps else None,
        "transfer": _summarize_transfer(transfer) if transfer else None,
        "notes": analysis.notes,
    }


def _summarize_synthetic(result: SyntheticAnalysis) -> Summary:
    manifold, topology, stability = result.manifold, result.topology, result.stability
    return {
        **_summarize_scores(result.steady_scores),
        "participation_ratio": manifold.participation_ratio,
        "recovery_steps": stability.recovery[CONTINUED_MOTION].steps,
        "changing": _summarize_scores(result.changing_scores),
        "settled": _summarize_scores(result.settled_scores),
        "variance_in_three": float(
            manifold.spectrum[:COMPONENT_COUNT].sum() / manifold.spectrum.sum()
        ),
        "variance_explained": manifold.explained_variance,
        "shape": topology.shape,
        "holes": {"ridge": topology.ridge.counts, "states": topology.states.counts},
        "closed": topology.is_closed,
        "recovery": {
            condition: {
                "steps": recovery.steps,
                "left_at_10": float(recovery.remaining[:, RELAXATION_STEPS - 1].mean()),
                "share_back": recovery.recovered_fraction,
            }
            for condition, recovery in stability.recovery.items()
        },
        "restoring": {
            condition: {
                "angle_deg": _compute_median(force.angle_deg),
                "correlation": force.correlation,
            }
            for condition, force in stability.restoring.items()
        },
        "relaxation": {
            condition: {
                "moved": float(relaxation.displacement[-1]),
                "speed": float(relaxation.speed[-1]),
                "spread": float(relaxation.spread[-1]),
                "off_ridge": float(relaxation.ridge_distance[-1]),
            }
            for condition, relaxation in stability.relaxation.items()
        },
        "shift_alignment": {
            readout: _compute_median(cosines) for readout, cosines in result.shift_alignment.items()
        },
        "fixed_points": {
            condition: {
                "searches": len(points.converged),
                "found": int(points.converged.sum()),
                "stable": int((points.spectral_radii < 1).sum()),
                "spectral_radius": _compute_median(points.spectral_radii),
                "off_ridge": _compute_median(stability.fixed_point_ridge_distances[condition]),
            }
            for condition, points in stability.fixed_points.items()
        },
    }


def _summarize_scores(scores: ReadoutScores) -> Summary:
    return {"accuracy": dict(scores.accuracy), "position_error_px": scores.position_error_px}


def _summarize_generalisation(result: Generalisation) -> Summary:
    return {
        "rows": _summarize_axis(result.rows),
        "columns": _summarize_axis(result.columns),
        "maps": [
            {
                "model": scores.model,
                "measure": scores.measure,
                "all_frames": _summarize_grid(
                    scores.all_frames, scores.measure, result.unseen_mask
                ),
                "settled": _summarize_grid(scores.settled, scores.measure, result.unseen_mask),
            }
            for scores in result.maps
        ],
    }


def _summarize_axis(axis: Axis) -> Summary:
    return {
        "title": axis.title,
        "keyword": axis.keyword,
        "values": axis.values,
        "trained": axis.trained,
        "is_range": axis.is_range,
    }


def _summarize_grid(grid: Array, measure: str, unseen_mask: Array) -> Summary:
    worst_score = grid.max() if measure == POSITION_ERROR else grid.min()
    return {
        "trained": _to_json_number(grid[~unseen_mask].mean()),
        "unseen": _to_json_number(grid[unseen_mask].mean()),
        "worst": _to_json_number(worst_score),
        "grid": [[_to_json_number(score) for score in row] for row in grid],
    }


def _summarize_transfer(result: TransferAnalysis) -> Summary:
    traces = [trace for class_traces in result.example_traces for trace in class_traces]
    return {
        "split": result.clips.splits.description,
        "clips": len(result.clips.true_classes),
        "classes": len(result.clips.classes),
        "confinement": {
            model: {source: _summarize_confinement(value) for source, value in by_source.items()}
            for model, by_source in result.confinement.items()
        },
        "decoding": {
            model: {
                "taught_clean": robustness.trained_on_clean,
                "taught_alike": robustness.trained_on_corrupted,
            }
            for model, robustness in result.robustness.items()
        },
        "input_gap": result.input_gap.gaps,
        "lit": result.input_gap.active_fractions,
        "cluster_agreement": {
            descriptor: clustering.adjusted_rand_index
            for descriptor, clustering in result.clusterings.items()
        },
        "salience_miss_px": compute_median_error_px(traces),
    }


def _summarize_confinement(result: Confinement) -> Summary:
    return {
        "in_components": result.fraction_in_components,
        "off_ridge": _compute_median(result.ridge_distances),
        "alignment": _compute_median(result.alignment),
        "by_chance": _compute_median(result.chance_alignment),
    }


def _compute_median(values: Array) -> float | None:
    return float(np.median(values)) if len(values) else None


def _to_json_number(value: float) -> float | None:
    """Convert NaN and infinity, which JSON cannot represent, to None."""
    return float(value) if np.isfinite(value) else None
