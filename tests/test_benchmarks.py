import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_benchmarks_run_and_report_each_target_as_met_or_missed(tmp_path):
    results = tmp_path / "results.json"
    options = ["sweep", "--scale", "0.001", "--json", results]
    command = [sys.executable, "-m", "benchmarks", *options]
    run = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert results.exists(), run.stderr
    figures = json.loads(results.read_text())["figures"]
    assert {figure["benchmark"] for figure in figures} == {"sweep"}
    assert run.returncode == any(figure["met"] is False for figure in figures)
