import io
from xml.etree import ElementTree

from kineme import synergies
from kineme.simulate.reaching import make_ring_targets, simulate_reaching


def test_every_result_has_a_labelled_figure_and_an_escaped_table():
    ground_truth = simulate_reaching(
        make_ring_targets(4), modules=2, muscles=3, samples=12, repeats=3
    )
    emg = ground_truth.envelopes.assign_coords(muscle=["<b>a", "$x^$", "bell\x07\x00"])
    study = synergies.run_study(
        emg, ground_truth.targets, models=["cp"], max_rank=2, starts=1, decode=True
    )
    fit = study.fits[0]
    prediction = synergies.predict(emg, ground_truth.targets, (0, 1), method="baseline/linear")
    results = [study, fit, fit.curve, fit.decoding, study.recruitment[0], study.zero_shot[0]]
    for result in results:
        axes = result.plot().axes[0]
        assert axes.get_xlabel()
        assert axes.get_ylabel()
    for result in [*results, prediction]:
        assert "<table>" in result._repr_html_()
    assert "&lt;b&gt;a" in fit._repr_html_()
    assert f"{fit.r2:.3f}" in study._repr_html_()
    assert "$x^$" in "".join(ElementTree.fromstring(fit.plot()._repr_svg_()).itertext())
    prediction.plot().savefig(io.BytesIO(), format="svg")


def test_methods_paragraph_names_algorithm_settings_and_exclusions():
    emg = simulate_reaching(modules=2, muscles=5, samples=12).envelopes
    emg[4] = 0
    fit = synergies.fit(emg, "spatial", "r2", r2=0.8, starts=4, seed=7)
    expected = (
        "non-negative matrix",
        "4 random",
        "seed 7",
        "at least 0.8",
        "no weight: pectoralis",
    )
    assert [text for text in expected if text not in fit.methods] == []
