import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_one_row_adds_a_variable_a_network_a_baseline_or_a_metric(tmp_path):
    script = Path(__file__).with_name("newcomer.py")
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
