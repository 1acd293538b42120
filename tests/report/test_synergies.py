import itertools
from pathlib import Path

import numpy as np
import pytest

from kineme import synergies
from kineme.errors import InputError
from kineme.report.synergies.folder import write_study
from kineme.report.synergies.output_files import (
    stage_results,
    validate_output_directory,
    write_methods,
    write_tables,
)
from kineme.report.synergies.tables import TABLES
from kineme.simulate.reaching import simulate_reaching


def test_report_is_complete_for_degenerate_study(tmp_path):
    """One coordinate, a gap, a dead muscle with markup for a name, and a silent condition."""
    truth = simulate_reaching(np.linspace(-1, 1, 4)[:, None], modules=2, muscles=3, samples=12)
    emg = truth.envelopes.assign_coords(muscle=["<i>a</i>", "b" * 200, "c"])
    emg[0] = emg[:, 3] = 0
    emg[1, 1, 3:6] = np.nan
    study = synergies.run_study(emg, truth.targets, starts=1)
    page = write_study(tmp_path, study).read_text()
    assert page.count("<img") == 10
    assert "&lt;i&gt;a&lt;/i&gt;" in page
    assert study.zero_shot[0].summary()["r2_by_condition"]["t4"] is None


def test_input_in_output_directory_is_rejected_despite_force(tmp_path):
    source = tmp_path / "muscles.csv"
    source.write_text("time,a\n")
    with pytest.raises(InputError, match="is an input"):
        validate_output_directory(tmp_path, [source], force=True)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def write_run(directory, label, table_names):
    with stage_results(directory) as staging_directory:
        write_tables(staging_directory, TABLES, {name: [[label]] for name in table_names})
        write_methods(staging_directory, label)


def test_interrupt_while_staging_preserves_earlier_results(tmp_path):
    write_run(tmp_path, "first", ["summary.csv"])
    expected = read_directory(tmp_path)
    with pytest.raises(KeyboardInterrupt), stage_results(tmp_path) as staging_directory:  # noqa: PT012
        write_methods(staging_directory, "second")
        raise KeyboardInterrupt
    assert read_directory(tmp_path) == expected


@pytest.mark.parametrize("interrupted_call", range(3))
def test_commit_never_mixes_runs_and_completes_despite_interrupt(
    tmp_path, monkeypatch, interrupted_call
):
    write_run(tmp_path, "first", ["summary.csv", "muscles.csv", "zero_shot.csv"])
    replace, call_indices = Path.replace, itertools.count()

    def replace_with_interrupt(path, target):
        if target.parent == tmp_path:
            assert not any(b"first" in file.read_bytes() for file in tmp_path.glob("[!.]*"))
            if next(call_indices) == interrupted_call:
                raise KeyboardInterrupt
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_with_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_run(tmp_path, "second", ["summary.csv", "muscles.csv"])
    assert read_directory(tmp_path).keys() == {"summary.csv", "muscles.csv", "methods.txt"}
