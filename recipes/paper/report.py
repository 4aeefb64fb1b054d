"""Gather finished runs into one CSV, and make the tables from it beside the paper's numbers."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from recipes.paper.config import Run
from recipes.paper.figures import draw
from xdyad.storage import whole_file

PUBLISHED = Path(__file__).with_name("published.csv")
TESTS = ("future", "domain", "both")
_DIAGNOSTICS = ("time_shift_error", "time_shift_over_spread", "encoder_error")


def write_report(runs: list[Run], out: Path) -> str:
    """Write results.csv, tables.md and each experiment's figures under `out`; return the tables."""
    done = [(run, xr.load_dataset(run.path(out))) for run in runs if run.path(out).exists()]
    if not done:
        return f"No run has finished under {out}."
    results = pd.DataFrame([_line(run, result) for run, result in done])
    sections = []
    for name, lines in results.groupby("experiment", sort=False):
        sections += [f"## {name}", table(lines)]
        if "time_shift_error" in lines and lines.time_shift_error.notna().any():
            sections.append(diagnostics_table(lines))
        # Reversed, so that each row shows its first seed.
        own = {run.name: result for run, result in reversed(done) if run.experiment == name}
        draw(own, out / str(name))
    text = "\n\n".join(sections)
    with whole_file(out / "results.csv") as scratch:
        results.to_csv(scratch, index=False, float_format="%.4g")
    with whole_file(out / "tables.md") as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")
    return text


def _line(run: Run, result: xr.Dataset) -> dict[str, object]:
    line = {"experiment": run.experiment, "model": run.name, "seed": run.seed}
    line |= {name: result[name].item() for name in ("weights", "steps")}
    rmse = result.relative_rmse if run.config.data.source == "smoke" else result.rmse
    for test in result.test.values:
        line[f"rmse_{test}"] = rmse.sel(test=test).item()
        line[f"ese_{test}"] = result.ese.sel(test=test).item()
    line |= {name: result[name].item() for name in _DIAGNOSTICS if name in result}
    if "wasserstein" in result and "domain" in result.test:
        held_out = result.tile_rmse.sel(test="domain").notnull()
        line["wasserstein"] = result.wasserstein[held_out].mean().item()
    return line


def cell(seeds: pd.Series, style: str = "#.3g") -> str:
    """The mean over seeds, and their standard deviation if there are several."""
    if not np.isfinite(seeds).all():
        return "n/a"
    mean = format(seeds.mean(), style).rstrip(".")
    if len(seeds) == 1:
        return mean
    return f"{mean} ± {seeds.std():.{len(mean.partition('.')[2])}f}" if "e" not in mean else mean


def markdown(frame: pd.DataFrame) -> str:
    """A table whose first column is the index."""
    rows = [["", *frame.columns], ["---"] * (1 + frame.shape[1]), *frame.fillna("").itertuples()]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def table(lines: pd.DataFrame) -> str:
    """One experiment's RMSE and ESE on each test, and the paper's RMSE where it has one."""
    rows = lines.groupby("model", sort=False)
    tests = [test for test in TESTS if f"rmse_{test}" in lines.dropna(axis=1, how="all")]
    frame = pd.DataFrame({f"RMSE {test}": rows[f"rmse_{test}"].agg(cell) for test in tests})
    published = pd.read_csv(PUBLISHED, dtype=str).set_index("model")
    published = published[published.experiment == lines.experiment.iloc[0]]
    if published.index.isin(frame.index).any():
        frame["paper: future, domain"] = published.future + ", " + published.domain
    for test in tests[:2]:
        frame[f"ESE {test}"] = rows[f"ese_{test}"].agg(cell, style=".2f")
    return markdown(frame)


def diagnostics_table(lines: pd.DataFrame) -> str:
    """Table 4, and the measurable terms of Proposition 3.4."""
    measured = lines.dropna(subset="time_shift_error").dropna(axis=1, how="all")
    names = [name for name in (*_DIAGNOSTICS, "rmse_source", "wasserstein") if name in measured]
    frame = measured.groupby("model", sort=False)[names].agg(cell)
    return markdown(frame.rename(columns=lambda name: name.replace("_", " ")))
