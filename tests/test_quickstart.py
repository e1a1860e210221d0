"""The example that `tools/demo.py` runs."""

import runpy
from pathlib import Path


def test_it_gives_the_right_answer_and_shows_the_placement(capsys):
    runpy.run_path(str(Path(__file__).resolve().parents[1] / "examples/quickstart.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "The model is valid, for every batch size."
    assert lines[2].split()[:2] == ["edges", "Convolution2d"]
    assert lines[2].split()[2].startswith("CpuAcc.")
    assert lines[-1] == "The stripes are vertical and horizontal"
