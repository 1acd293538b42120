"""The output directory of a study: tables, figures, saved fits and an HTML report."""

from os import PathLike
from pathlib import Path

from kineme.io.output_directory import REPORT_FILE_NAME
from kineme.report.html import use_figure_style, write_page
from kineme.report.synergies.figure_output import write_figures
from kineme.report.synergies.figures import plot_envelope_comparison
from kineme.report.synergies.module_figures import plot_gains, plot_modules
from kineme.report.synergies.output_files import stage_results, write_methods, write_tables
from kineme.report.synergies.score_figures import (
    plot_decoding,
    plot_rank_curves,
    plot_recruitment_scores,
    plot_zero_shot_scores,
)
from kineme.report.synergies.tables import TABLES, build_study_rows
from kineme.synergies import MODELS, Study
from kineme.synergies.model_protocol import format_rank


def write_study(folder: str | PathLike[str], study: Study) -> Path:
    """Write a study, replacing any earlier study or cohort, and return the path of its report.

    Parameters
    ----------
    folder
        The output directory, which is created if necessary.
    study
        The result of `run_study`.
    """
    directory = Path(folder)
    with stage_results(directory) as staging_directory:
        write_tables(staging_directory, TABLES, build_study_rows(study))
        write_methods(staging_directory, study.methods)
        _write_report(staging_directory / REPORT_FILE_NAME, study)
        for fit in study.fits:
            fit.save(staging_directory / f"{fit.model}.synergies")
    return directory / REPORT_FILE_NAME


def _write_report(path: Path, study: Study) -> None:
    """Write the figures, and the report that embeds them."""
    with use_figure_style():
        figures = {f"modules_{fit.model}": plot_modules(fit) for fit in study.fits}
        for fit in study.fits:
            if fit.decoding is not None:
                figures[f"decoding_{fit.model}"] = plot_decoding(fit.decoding)
        figures["ranks"] = plot_rank_curves(study.fits)
        name = f"{study.fits[0].model} model"
        figures["reconstruction"] = plot_envelope_comparison(study.means, study.reconstructed, name)
        if study.targets is not None:
            for result in study.recruitment:
                if (result.model, result.recruitment) == ("cp", "rbf+interaction"):
                    figures["gains"] = plot_gains(result, study.targets)
            figures["recruitment"] = plot_recruitment_scores(study.recruitment)
            figures["zero_shot"] = plot_zero_shot_scores(study.zero_shot)
            score = next(s for s in study.zero_shot if not s.method.startswith("baseline/"))
            scales = study.fits[0].channel_scales
            predicted = score.predicted / (1 if scales is None else scales[:, None, None])
            name = f"held out ({score.method})"
            figures["held_out"] = plot_envelope_comparison(study.means, predicted, name)
    images = write_figures(path.parent, figures)
    write_page(path, "synergies.html", study=study, images=images, models=MODELS, rank=format_rank)
