import subprocess
import sys


def test_importing_clips_loads_no_decoder():
    code = "import sys, kineme.io.clips; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "kineme.io.clips" in output.split()
    assert {"av", "numba", "faery", "h5py"}.isdisjoint(output.split())
