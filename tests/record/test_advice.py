"""Following a refusal's advice, as it is printed, mends the input."""

import re

import numpy as np
import pytest
import xarray as xr

from tests.record.seas import island_sea, relabel
from xdyad import InputError

SEA = island_sea(8)[["thetao"]]
HOURS = xr.date_range("2021-01-01", periods=8, freq="h")
VAGUE = (SEA.longitude > 12).broadcast_like(SEA.thetao[0]).drop_vars("time", errors="ignore")


def numbered(name):
    return SEA.drop_vars("time").assign_coords({name: ("time", np.arange(8.0), {"units": "s"})})


# The input, and where its refusal gives code: an expression of `ds`, or a keyword.
REFUSALS = {
    "no time": (SEA.isel(time=0, drop=True), r"ds\.expand_dims.*\)"),
    "no origin": (numbered("time"), r"ds\.assign_coords.*\)"),
    "no origin beside its dimension": (numbered("ocean_time"), r"ds\.assign_coords.*\)"),
    "a missing date": (SEA.assign_coords(time=SEA.time.shift(time=1)), r"ds\.isel.*\)"),
    "a day twice": (xr.concat([SEA, SEA + 1], "time"), r"ds\.drop_dup.*\)"),
    "part of a day": (SEA.assign_coords(time=HOURS).rename(time="t"), r"ds\.resample.*\)"),
    "one of another dimension": (SEA.expand_dims(run=2), r"ds\.isel.*?\)"),
    "all of another dimension": (SEA.expand_dims(run=2), r"ds\.rename.*\)"),
    "numbered levels": (SEA.expand_dims(k=2), r"depth=0"),
    "one numbered level": (SEA.expand_dims(k=[0, 1]), r"ds\.isel.*\)"),
    "a vague mask": (
        SEA.assign(lsm=VAGUE.astype(int).drop_attrs()).rename(lsm="land_sea_mask"),
        r"ds\.where.*\)",
    ),
    "a stale label": (relabel(SEA, "thetao", SEA.thetao, units="K"), r"units={.*}"),
    "unknown units": (relabel(SEA, "thetao", SEA.thetao, units="warmth"), r"units={.*}"),
    "ice in percent": ((SEA.thetao * 4).drop_attrs().to_dataset(name="siconc"), r"units={.*}"),
    "no temperature": (relabel(SEA, "thetao", SEA.thetao * 5), r"names={.*}"),
    "an unknown name": (SEA.drop_attrs().rename(thetao="T2"), r"names={.*}"),
    "other times": (
        SEA.assign(sst=SEA.thetao[:4].rename(time="time1")),
        r"variables=\[.*\]",
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_the_advice_mends_the_input(case):
    ds, pattern = REFUSALS[case]
    with pytest.raises(InputError) as refusal:
        ds.dyad.standardize()
    advice = re.search(pattern, str(refusal.value))[0].replace("'T'", "'T2'")
    call = (
        f"{advice}.dyad.standardize()" if advice[:3] == "ds." else f"ds.dyad.standardize({advice})"
    )
    assert next(iter(eval(call, {"ds": ds, "np": np, "xr": xr}).values())).count() > 100
