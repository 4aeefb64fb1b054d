"""Three scorecards on real data: `python -m recipes.scorecards [papa glo12 heatwaves]`.

XDYAD_DATA names the folder that holds series/, points/ and forecasts/. Each scorecard is printed,
and written as a report and a CSV.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import xarray as xr

import xdyad
from xdyad.verify.report import write_report
from xdyad.verify.spreadsheet import write_csv

# The first and last test start, and the days between two.
HEATWAVE_STARTS = {
    "tasman_sst": ("2012-12-31", None, 5),
    "neus_sst": ("2014-12-31", "2018-12-01", 15),
}
HEATWAVE_BASELINE = slice("1982", "2011")

Scorecards = Iterator[tuple[str, xr.Dataset, pd.DataFrame]]


def _by_lead(scores: xr.DataArray) -> pd.DataFrame:
    return scores.swap_dims(forecast_period="lead").to_series().unstack("lead")


def papa(data: Path) -> Scorecards:
    """OISST's forecasts against the mooring at 50 N, 145 W, from the 20th day of the record on."""
    box = (-153, -137, 42, 58)
    ds = xdyad.open_dataset(data / "series" / "pacific_sst.nc", region=box)[["sst"]].load()
    runs = ds.dyad.hindcast(ds.time[19:-1])
    scores = runs.dyad.verify(data / "points" / "papa_2018.csv", record=ds)
    own = scores.sel(field="sst")
    yield "papa", scores, _by_lead(own.rmse).assign(all=own.rmse_overall.to_series())


def glo12(data: Path) -> Scorecards:
    """Against Mercator's issued forecasts, on GLO12's own analysis from its 11th day on."""
    ds = xr.load_dataset(data / "series" / "florida_thetao.nc")
    theirs = xr.load_dataset(data / "forecasts" / "florida_glo12.nc")
    ours = ds.dyad.hindcast(ds.time[10:-1], steps=6, depth="all")
    scores = xdyad.compare({"xdyad": ours, "GLO12": theirs}, ds, spectra=False)
    yield "glo12", scores, scores.relative_rmse_overall.sel(field="thetao").to_pandas()


def heatwaves(data: Path) -> Scorecards:
    """Brier skill by lead, and the gap between probability and frequency."""
    for series, (first, last, every) in HEATWAVE_STARTS.items():
        ds = xr.load_dataset(data / "series" / f"{series}.nc")
        runs = ds.dyad.hindcast(ds.time.sel(time=slice(first, last))[:-10:every])
        scores = runs.dyad.verify(ds, event="heatwave", baseline=HEATWAVE_BASELINE, spectra=False)
        field = scores.sel(field="sst")
        own, damped = (field.sel(system=name) for name in ("forecast", "damped-persistence"))
        rows = {
            "skill against damped persistence": 1 - own.brier / damped.brier,
            "skill against the best baseline": own.brier_skill,
            "the same, of onsets": own.onset_brier_skill,
            "mean reliability gap": own.reliability_error,
        }
        table = pd.DataFrame({k: v.values for k, v in rows.items()}, own.lead.values).T
        gaps = abs(own.reliability_overall - own.mean_probability_overall)
        table["all"] = [
            1 - own.brier_overall.item() / damped.brier_overall.item(),
            own.brier_skill_overall.item(),
            own.onset_brier_skill_overall.item(),
            own.reliability_error_overall.item(),
        ]
        table.loc["largest gap in a bin", "all"] = float(gaps.max())
        yield f"heatwaves-{series}", scores, table


def main() -> None:
    recipes = {recipe.__name__: recipe for recipe in (papa, glo12, heatwaves)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"Any of {list(recipes)}; by default all.")
    parser.add_argument("--output", type=Path, default=Path("build/scorecards"))
    given = parser.parse_args()
    if unknown := set(given.names) - set(recipes):
        parser.error(f"there is no scorecard {unknown.pop()!r}")
    if "XDYAD_DATA" not in os.environ:
        parser.error("set XDYAD_DATA to the folder that holds series/, points/ and forecasts/")
    for name in given.names or recipes:
        for title, scores, table in recipes[name](Path(os.environ["XDYAD_DATA"])):
            write_report(scores, given.output / f"{title}.html")
            write_csv(scores, given.output / f"{title}.csv")
            starts = scores.sizes["forecast_reference_time"]
            print(f"## {title}, {starts} starts\n\n{scores.attrs['verdict']}\n")
            print(table.round(3).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
