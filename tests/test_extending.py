import subprocess
import sys
from pathlib import Path

import pytest

from xdyad.cf.kinds import KINDS
from xdyad.cf.names import quantity
from xdyad.models.base import CONDITIONING_KINDS
from xdyad.plot.style import OCEAN_COLOURS


@pytest.mark.slow
def test_one_row_adds_a_variable_a_network_a_baseline_or_a_metric(tmp_path):
    script = Path(__file__).with_name("newcomer.py")
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_names_things_that_exist(name):
    kind = KINDS[name]
    assert (
        kind.conditioned_as in CONDITIONING_KINDS
        and kind.colours.removesuffix("_r") in OCEAN_COLOURS.cmapnames
    )
    assert tuple(kind.roles) in ((name,), ("u", "v"), ())
    for role, known in kind.roles.items():
        assert quantity("", {"standard_name": known.default}) == role
        assert quantity(known.copernicus[0], {}) == role
