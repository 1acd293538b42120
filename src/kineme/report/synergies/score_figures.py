"""Figures of scores: rank curves, decoding, recruitment and zero-shot prediction."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kineme.report.synergies import small_multiples
from kineme.synergies import (
    MODELS,
    Decoding,
    RankCurve,
    RecruitmentFit,
    Study,
    SynergyFit,
    ZeroShot,
)
from kineme.synergies.model_protocol import Rank, format_rank

_GRAY = "#888888"
_MODEL_COLORS = {name: small_multiples.get_color(index) for index, name in enumerate(MODELS)}


def plot_study(study: Study) -> Figure:
    """Plot the rank curves of `study`."""
    return plot_rank_curves(study.fits)


def plot_rank_curves(fits: Sequence[SynergyFit]) -> Figure:
    """Plot R² against rank, with one panel for each of `fits`."""
    figure = Figure(figsize=(min(9.6, 4.8 * len(fits)), 3))
    panels = figure.subplots(1, len(fits), sharey=True, squeeze=False)[0]
    for axes, fit in zip(panels, fits, strict=True):
        curve = fit.curve or RankCurve(None, (fit.rank,), (fit.r2,), (fit.vaf,))
        _draw_rank_curve(axes, curve, fit.rank, _MODEL_COLORS[fit.model])
        axes.set_title(MODELS[fit.model].title)
    panels[0].set_ylabel("R²")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def plot_rank_curve(curve: RankCurve) -> Figure:
    """Plot the R² of `curve` against rank."""
    figure = Figure(figsize=(4.8, 3))
    axes = figure.subplots()
    _draw_rank_curve(axes, curve, curve.choices.get(curve.rule or ""), small_multiples.get_color(0))
    axes.set_ylabel("R²")
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def _draw_rank_curve(axes: Axes, curve: RankCurve, rank: Rank | None, color: str) -> None:
    """Draw the fitted, held-out and shuffled R², and mark `rank`."""
    _draw_scores_by_rank(axes, curve.ranks, curve.r2, rank, color, "fit")
    if curve.held_out_r2:
        axes.plot(curve.held_out_r2, "--", color=color, label="held out")
    if curve.chance_r2:
        axes.plot(curve.chance_r2, ":", color=_GRAY, label="shuffled")


def _draw_scores_by_rank(
    axes: Axes,
    ranks: Sequence[Rank],
    scores: Sequence[float],
    rank: Rank | None,
    color: str,
    label: str,
) -> None:
    """Draw `scores` from 0 to 1 against `ranks`, and mark `rank` if it is among them."""
    axes.plot(scores, ".-", color=color, label=label)
    if rank in ranks:
        index = ranks.index(rank)
        axes.plot(index, scores[index], "ko", markersize=9, fillstyle="none", label="chosen")
    labels = list(map(format_rank, ranks))
    is_vertical = len(labels) > 12 or "," in labels[0]
    axes.set_xticks(range(len(labels)), labels, fontsize=7, rotation=90 if is_vertical else 0)
    axes.set(xlabel="rank", ylim=(0, 1.05))


def plot_decoding(decoding: Decoding) -> Figure:
    """Plot the accuracy of `decoding` against rank, beside its confusion matrix."""
    figure = Figure(figsize=(8.4, 3.6))
    left, right = figure.subplots(1, 2)
    color = _MODEL_COLORS[decoding.model]
    _draw_scores_by_rank(
        left, decoding.ranks, decoding.accuracies, decoding.rank, color, "held out"
    )
    left.axhline(decoding.chance, color=_GRAY, linestyle=":", label="chance")
    left.set(title=MODELS[decoding.model].title, ylabel="balanced accuracy")
    left.legend()
    image = right.imshow(decoding.confusion, "Greys", vmin=0, interpolation="none")
    small_multiples.label_columns(right, decoding.conditions)
    right.set_yticks(
        right.get_xticks(), [tick.get_text() for tick in right.get_xticklabels()], fontsize=8
    )
    title = f"Rank {format_rank(decoding.rank)}"
    right.set(title=title, xlabel="predicted condition", ylabel="true condition")
    figure.colorbar(image, label="trials")
    return figure


def plot_recruitment_fit(result: RecruitmentFit) -> Figure:
    """Plot the fitted against the observed coefficients of `result`."""
    figure = Figure(figsize=(4, 4))
    axes = figure.subplots()
    axes.axline((0, 0), slope=1, color=_GRAY, linestyle=":")
    axes.plot(result.observed.ravel(), result.fitted.ravel(), ".", markersize=4)
    title = f"{result.model}/{result.recruitment}: R² {result.r2:.2f}"
    axes.set(title=title, xlabel="observed coefficient", ylabel="fitted coefficient")
    return figure


def plot_zero_shot_by_condition(score: ZeroShot) -> Figure:
    """Plot the R² of each held-out condition of `score`, and the pooled R²."""
    figure = Figure(figsize=(6, 3))
    axes = figure.subplots()
    axes.bar(range(len(score.r2_by_condition)), list(score.r2_by_condition.values()))
    axes.axhline(score.r2, color="black", linestyle="--", label="pooled")
    small_multiples.label_columns(axes, list(score.r2_by_condition))
    axes.set(title=score.method, xlabel="held-out condition", ylabel="R²")
    figure.legend(loc="outside lower center")
    return figure


def plot_recruitment_scores(results: Sequence[RecruitmentFit]) -> Figure:
    """Plot the fitted and the held-out R² of each of `results`."""
    figure = Figure(figsize=(7.5, 1 + 0.22 * len(results)))
    axes = figure.subplots()
    y_positions = -np.arange(len(results))
    colors = [_MODEL_COLORS[result.model] for result in results]
    axes.barh(y_positions, [result.r2 for result in results], color=colors, label="fitted")
    held_out = np.maximum(0, [result.held_out_r2 for result in results])
    axes.plot(held_out, y_positions, "kd", markersize=4, label="target left out", clip_on=False)
    axes.set_yticks(y_positions, [f"{result.model}/{result.recruitment}" for result in results])
    axes.set(
        xlim=(0, 1),
        xlabel="R² of the coefficients (below zero drawn as zero)",
        ylabel="model/recruitment",
    )
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def plot_zero_shot_scores(scores: Sequence[ZeroShot]) -> Figure:
    """Plot the pooled R² of each of `scores` as a bar, and its R² per condition as dots."""
    figure = Figure(figsize=(7.5, 0.8 + 0.22 * len(scores)))
    axes = figure.subplots()
    colors = {**_MODEL_COLORS, "baseline": "#bbbbbb", "default": small_multiples.get_color(6)}
    for index, score in enumerate(scores):
        axes.barh(-index, score.r2, color=colors[score.method.split("/")[0]])
        condition_scores = np.maximum(0, list(score.r2_by_condition.values()))
        axes.plot(
            condition_scores,
            np.full(len(condition_scores), -index),
            "k.",
            markersize=3,
            alpha=0.6,
            clip_on=False,
        )
        axes.text(1.02, -index, f"{score.r2:.3f}", va="center")
    axes.set_yticks(-np.arange(len(scores)), [score.method for score in scores])
    axes.set(
        xlim=(0, 1),
        xlabel="R² of the left-out envelopes (below zero drawn as zero)",
        ylabel="method",
    )
    return figure
