def test_demo_recognizes_simulated_subjects_and_protects_its_output(run_cli, tmp_path):
    result = run_cli("demo", "-o", tmp_path / "demo")
    assert "simulated" in result.err
    assert result.out.count("24 of 24") + result.out.count("23 of 24") == 2
    assert "simulated" in (tmp_path / "demo/events/report.html").read_text()
    assert "--force" in run_cli("demo", "-o", tmp_path / "demo").err
