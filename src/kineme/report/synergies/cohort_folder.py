"""The output directory of a cohort: its tables, figures, methods paragraph and HTML page."""

from os import PathLike
from pathlib import Path

from kineme.io.output_directory import REPORT_FILE_NAME
from kineme.report.html import use_figure_style, write_page
from kineme.report.synergies.cohort_figures import build_cohort_figures, format_measure
from kineme.report.synergies.cohort_tables import COHORT_TABLES, build_cohort_rows
from kineme.report.synergies.figure_output import write_figures
from kineme.report.synergies.output_files import stage_results, write_methods, write_tables
from kineme.synergies.cohorts.study import Cohort
from kineme.synergies.model_protocol import format_rank


def write_cohort(output_directory: str | PathLike[str], cohort: Cohort) -> Path:
    """Write the tables, figures and page of a cohort, and return the path of the page.

    Parameters
    ----------
    output_directory
        Created if necessary. The results of any earlier cohort or study in it are replaced.
    cohort
        The result of `synergies.cohort`.

    Raises
    ------
    InputError
        If a file that kineme did not write has the name of a result.
    """
    directory = Path(output_directory)
    with stage_results(directory) as staging_directory:
        write_tables(staging_directory, COHORT_TABLES, build_cohort_rows(cohort))
        write_methods(staging_directory, cohort.methods)
        with use_figure_style():
            figures = build_cohort_figures(cohort)
        write_page(
            staging_directory / REPORT_FILE_NAME,
            "cohort.html",
            cohort=cohort,
            images=write_figures(staging_directory, figures),
            format_rank=format_rank,
            format_measure=format_measure,
        )
    return directory / REPORT_FILE_NAME
