import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from xdyad.record.standardize import as_record
from xdyad.training.validation import judge_gain, split_dates


def record(days, missing=()):
    values = np.random.default_rng(0).normal(size=(days, 4, 4))
    ds = xr.Dataset(
        {"u": (("time", "y", "x"), values), "v": (("time", "y", "x"), values)},
        {"time": pd.date_range("2001", periods=days)},
    )
    return as_record(ds.drop_isel(time=np.array(sorted(missing), int)))


@given(st.integers(40, 400), st.sets(st.integers(14, 38), max_size=2), st.booleans())
def test_the_parts_follow_one_another_and_each_holds_a_window(days, missing, holdout):
    sea = record(days, {days - 40 + day for day in missing})
    parts = [part for part in split_dates(sea, 3, 4, holdout=holdout) if part]
    assert len(parts) == 2 + holdout or missing
    assert [first for first, _ in parts] + [days] == [0] + [stop for _, stop in parts]
    for first, stop in parts:
        assert any({*range(at - 3, at + 4)} <= {*sea.positions} for at in range(first, stop - 3))


@pytest.mark.parametrize(
    ("days", "gain", "least", "most"),
    [(720, 0, 0, 0.08), (60, 0, 0, 0.08), (720, 0.06, 0.9, 1), (60, 0.06, 0, 0.2)],
)
def test_how_often_a_gain_is_beyond_chance(days, gain, least, most):
    """The gain varies by 10% between stretches of 20 days, in which it is the same.

    Errors add as squares, so such scatter itself costs 1%.
    """
    sea, rng, starts = record(days + 10), np.random.default_rng(0), np.arange(0, days, 4)
    keys, before = np.stack([0 * starts, 0 * starts, starts]), np.ones((len(starts), 2))
    kept = []
    for _ in range(100):
        after = before.copy()
        after[:, 0] = np.exp(-2 * rng.normal(gain + 0.01, 0.1, days // 20))[starts // 20]
        kept.append(judge_gain(before, after, keys, sea, 10)["kept"])
    assert least <= np.mean(kept) <= most
