"""The summary of an analysis as tables of text, for the terminal and the page.

This module is separate from the figures, so that printing the tables does not import matplotlib.
"""

from collections.abc import Iterator
from typing import TypeAlias

from kineme.dynamics.analysis import TRAINED_MODEL, UNTRAINED_MODEL
from kineme.dynamics.generalisation import POSITION_ERROR
from kineme.dynamics.perturbations import RELAXATION_STEPS
from kineme.dynamics.summary import Summary
from kineme.dynamics.synthetic import RESPONSE_FRAMES

Table: TypeAlias = list[list[str]]
"""Rows of cells. The first row is the header."""


def build_analysis_tables(summary: Summary) -> dict[str, Table]:
    """Format the summary of an analysis.

    Parameters
    ----------
    summary
        The result of `kineme.dynamics.summary.summary`.

    Returns
    -------
    The tables "accuracy", "manifold" and "perturbations" and, if they were measured,
    "generalisation", "confinement", "decoding" and "clusters".
    """
    tables = {}
    for title, iterate_rows in {
        "accuracy": _iterate_accuracy_rows,
        "manifold": _iterate_manifold_rows,
        "perturbations": _iterate_perturbation_rows,
    }.items():
        tables[title] = [[title, TRAINED_MODEL, UNTRAINED_MODEL]]
        row_pairs = zip(iterate_rows(summary), iterate_rows(summary["untrained"]), strict=True)
        for (measure, trained_value), (_, untrained_value) in row_pairs:
            tables[title].append([measure, trained_value, untrained_value])
    if generalisation := summary["generalisation"]:
        tables["generalisation"] = _build_generalisation_table(generalisation)
    if transfer := summary["transfer"]:
        tables["confinement"] = _build_confinement_table(transfer["confinement"])
        tables["decoding"] = _build_decoding_table(transfer["decoding"])
        rand_indices = transfer["cluster_agreement"]
        tables["clusters"] = [
            ["descriptor", *rand_indices],
            ["adjusted Rand", *map(_format_number, rand_indices.values())],
        ]
    return tables


def _iterate_accuracy_rows(summary: Summary) -> Iterator[tuple[str, str]]:
    for frames, scores in {
        "steady clips, all frames": summary,
        "changing clips, all frames": summary["changing"],
        "changing clips, settled": summary["settled"],
    }.items():
        for readout, accuracy in scores["accuracy"].items():
            yield f"{readout}: {frames}", _format_percent(accuracy)
        if scores["position_error_px"] is not None:
            yield f"{POSITION_ERROR}: {frames}", _format_number(scores["position_error_px"])


def _iterate_manifold_rows(summary: Summary) -> Iterator[tuple[str, str]]:
    yield "participation ratio", _format_number(summary["participation_ratio"])
    yield "variance in three components", _format_percent(summary["variance_in_three"])
    for readout, fraction in summary["variance_explained"].items():
        yield f"variance explained by {readout}", _format_percent(fraction)
        yield f"the curve of {readout} is a loop", "yes" if summary["closed"][readout] else "no"
    for point_set, (loop_count, void_count) in summary["holes"].items():
        yield f"loops and voids of the {point_set}", f"{loop_count}, {void_count}"
    yield "shape of the ridge", summary["shape"]


def _iterate_perturbation_rows(summary: Summary) -> Iterator[tuple[str, str]]:
    for condition, recovery in summary["recovery"].items():
        steps = recovery["steps"] or f"over {RESPONSE_FRAMES}"
        yield f"steps to 90% recovery: {condition}", str(steps)
        remaining = _format_percent(recovery["left_at_10"])
        yield f"remaining at step {RELAXATION_STEPS}: {condition}", remaining
    for condition, force in summary["restoring"].items():
        yield f"angle to outward, median: {condition}", f"{force['angle_deg']:.0f}°"
    for condition, relaxation in summary["relaxation"].items():
        spread = _format_number(relaxation["spread"])
        yield f"spread after {RESPONSE_FRAMES} steps: {condition}", spread
    for readout, cosine in summary["shift_alignment"].items():
        yield f"tangent cosine, median: shift of {readout}", _format_number(cosine)
    for condition, points in summary["fixed_points"].items():
        counts = f"{points['found']} of {points['searches']} ({points['stable']})"
        yield f"fixed points found (stable): {condition}", counts
        yield f"spectral radius, median: {condition}", _format_number(points["spectral_radius"])
        yield f"their distance from the ridge: {condition}", _format_number(points["off_ridge"])


def _build_generalisation_table(generalisation: Summary) -> Table:
    statistics = ("trained", "unseen", "worst")
    table = [["generalisation", "model", "frames", *statistics]]
    for score_map in generalisation["maps"]:
        measure = score_map["measure"]
        format_score = _format_number if measure == POSITION_ERROR else _format_percent
        for frames, key in (("all", "all_frames"), ("settled", "settled")):
            cells = [format_score(score_map[key][statistic]) for statistic in statistics]
            table.append([measure, score_map["model"], frames, *cells])
    return table


def _build_confinement_table(confinement: Summary) -> Table:
    table = [["confinement", "in three components", "off the ridge", "tangent cosine", "by chance"]]
    for model, by_source in confinement.items():
        for source, values in by_source.items():
            cells = [_format_number(values[key]) for key in ("off_ridge", "alignment", "by_chance")]
            table.append([f"{model}, {source}", _format_percent(values["in_components"]), *cells])
    return table


def _build_decoding_table(decoding: Summary) -> Table:
    table = [["decoding", *decoding[TRAINED_MODEL]["taught_clean"]]]
    for key, training in (("taught_clean", "clean"), ("taught_alike", "corrupted")):
        for model, accuracies in decoding.items():
            if accuracies[key]:
                cells = map(_format_percent, accuracies[key].values())
                table.append([f"{model}, trained on {training}", *cells])
    return table


def _format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"
