"""The commands of `kineme modules`."""

import importlib.util
import json
import re
from dataclasses import replace

import pytest

from kineme import read_dataset
from kineme.modules.tasks import TASKS
from kineme.training.initialization import initialize_module

MARKUP = "<b>$wave$</script>"
INVALID_STIMULI_SOURCE = """
from kineme.modules.tasks import TASKS
generate_directions = TASKS["direction"].stimuli
return_none = lambda *_: None
"""


@pytest.fixture
def small_module_path(tmp_path):
    """A module file that is quick to analyze."""
    module = initialize_module(replace(TASKS["salience"], units=16), seed=1)
    replace(module, settings={"stimuli": "salience_stimuli"}).save(tmp_path / "small.safetensors")
    return tmp_path / "small.safetensors"


def test_direction_module_is_an_attracting_ring(run_cli):
    trained = json.loads(run_cli("modules", "analyze", "direction", "--clips", 60, "--json").out)
    untrained = trained["untrained"]
    assert trained["accuracy"]["direction"] > 0.95 > untrained["accuracy"]["direction"]
    assert trained["participation_ratio"] < 5 < untrained["participation_ratio"]
    assert trained["recovery_steps"] <= 10
    assert trained["shape"] == "ring" != untrained["shape"]
    assert trained["relaxation"]["no input"]["spread"] < 0.05
    assert "Pass --cnn" in trained["notes"][0]


def test_report_with_real_clips_and_without_pytorch(
    run_cli, simulated_clips, small_module_path, tmp_path, monkeypatch
):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "torch" else find_spec(name)
    )
    rows = [
        f"{example.clip.path},{example.label.replace('wave', MARKUP)},{example.subject}"
        for example in read_dataset(simulated_clips / "events/taught").examples
    ]
    manifest_path, report_path = tmp_path / "clips.csv", tmp_path / "report.html"
    manifest_path.write_text("\n".join(["path,label,subject", *rows]))
    options = ["--clips", 20, "--data", manifest_path, "--cnn"]
    command = ["modules", "analyze", small_module_path, *options, "--report"]
    result = run_cli(*command, report_path)
    assert result.code == 0
    assert "position error (px)" in result.out
    html = report_path.read_text()
    assert "needs the extra `train`" in html
    assert "each of 3 subjects left out" in html
    assert not re.search(r"https?://|<b>|" + re.escape(str(tmp_path.parent)), html)
    assert "already exists" in run_cli(*command, report_path).err
    assert "is an input" in run_cli(*command, small_module_path, "--force").err
    assert run_cli("modules", "baseline", "rnn", manifest_path).code == 2


def test_tile_reports_measures_that_do_not_apply(run_cli, tmp_path):
    assert "do not apply" in run_cli("modules", "analyze", "tile", "--clips", 20).err
    result = run_cli("modules", "analyze", "tile", "--data", tmp_path)
    assert result.code == 2
    assert "Leave out --data" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["directoin"], "Use one of direction"),
        (["invalid.py"], "not a kineme module"),
        (["salience", "--stimuli", "invalid.py"], "FILE.py:FUNCTION"),
        (["salience", "--stimuli", "invalid.py:missing"], "no function 'missing'"),
        (["salience", "--stimuli", "invalid.py:return_none"], "returns NoneType"),
        (["salience", "--stimuli", "invalid.py:generate_directions"], "reads out x, y"),
    ],
)
def test_analyze_rejects_invalid_input(run_cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "invalid.py").write_text(INVALID_STIMULI_SOURCE)
    result = run_cli("modules", "analyze", *arguments)
    assert result.code == 2
    assert message in result.err


def test_baseline_fits_training_clips_of_first_folds(run_cli, simulated_clips):
    options = ["--width", 16, "--epochs", 15, "--frames", 4, "--learning-rate", 0.01, "--folds", 2]
    data_path = simulated_clips / "events/taught"
    output = json.loads(run_cli("modules", "baseline", "rnn", data_path, *options, "--json").out)
    assert output["split"].startswith("the first 2 of 3 folds")
    (result,) = output["results"]
    assert (result["shots"], result["splits"]) == ("all", 2)
    assert result["taught_accuracy"] > 0.8


def test_list_shows_settings_and_parameter_counts(run_cli):
    output = json.loads(run_cli("modules", "list", "--json").out)
    modules = {module["name"]: module for module in output}
    assert modules["direction"]["stimuli"] == "direction_stimuli"
    assert modules["tile"]["parameters"] < 1e6


def test_pretrain_writes_module_and_removes_checkpoint(run_cli, tmp_path):
    result = run_cli("modules", "pretrain", "tile", "--steps", 2, "-o", tmp_path / "tile", "--json")
    assert json.loads(result.out)["direction accuracy"] < 0.2
    assert [path.name for path in tmp_path.iterdir()] == ["tile"]
