"""The paper's figures, from one experiment's results."""

from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from xdyad._files import whole_file

Results = dict[str, xr.Dataset]
_SHOWN_MODELS = 4


def draw(results: Results, folder: Path) -> None:
    """Write each figure that the finished rows allow. Tiles are numbered from 1."""
    shown = _best_and_paper(results)
    figures = {"forecasts": _forecasts(shown), "spectra": _spectra(shown)}
    if diagnosed := [result for result in results.values() if "controlled" in result]:
        chosen = diagnosed[0]
        figures["control"] = _control(chosen)
        if "domain" in chosen.test:
            figures["distances"] = _distances(chosen)
    for name, figure in figures.items():
        with whole_file(folder / f"{name}.png") as scratch:
            figure.savefig(scratch, dpi=80)


def _best_and_paper(results: Results) -> Results:
    ranked = sorted(results, key=lambda name: np.nan_to_num(results[name].rmse[0], nan=np.inf))
    names = dict.fromkeys([*(name for name in ranked if name == "DyAd+ResNet"), *ranked])
    return {name: results[name] for name in ranked if name in list(names)[:_SHOWN_MODELS]}


def _maps(columns: dict[str, np.ndarray], rows: list[str]) -> Figure:
    """A grid of (row, y, x) maps on one colour scale."""
    figure = Figure((2.1 * len(columns) + 1, 2 * len(rows) + 0.4), layout="constrained")
    axes = figure.subplots(len(rows), len(columns), squeeze=False)
    low, high = np.nanpercentile(list(columns.values()), [0, 99.8])
    for column, (title, maps) in zip(axes.T, columns.items(), strict=True):
        column[0].set_title(title, fontsize=9)
        for axis, values in zip(column, maps, strict=True):
            image = axis.imshow(values, origin="lower", vmin=low, vmax=high)
            axis.set(xticks=[], yticks=[])
    for axis, name in zip(axes[:, 0], rows, strict=True):
        axis.set_ylabel(name)
    figure.colorbar(image, ax=axes, shrink=0.8)
    return figure


def _forecasts(results: Results) -> Figure:
    """Figures 4 and 5: the speed, or the scalar, on the future test."""
    examples = {name: result.example for name, result in results.items()}
    first = next(iter(examples.values()))
    columns = {name: example.sel(of="forecast").values for name, example in examples.items()}
    steps = [f"step {lead}" for lead in first.shown.values]
    return _maps({"Truth": first.sel(of="truth").values} | columns, steps)


def _control(result: xr.Dataset) -> Figure:
    """Figure 6."""
    donors = zip(result.donor.values + 1, result.controlled.values, strict=True)
    columns = {f"under z of task {donor}": field[None] for donor, field in donors}
    return _maps(columns, [f"task {result.donor.values[1] + 1}"])


def _spectra(results: Results) -> Figure:
    """Figure 10."""
    first = next(iter(results.values()))
    tests = [test for test in ("future", "domain") if test in first.test]
    figure = Figure((4.5 * len(tests), 3.4), layout="constrained")
    rings = 1 + np.arange(first.sizes["ring"])
    for axis, test in zip(figure.subplots(1, len(tests), squeeze=False)[0], tests, strict=True):
        axis.plot(rings, first.spectrum.sel(test=test, of="truth"), "k", lw=3, label="Truth")
        for name, result in results.items():
            axis.plot(rings, result.spectrum.sel(test=test, of="forecast"), label=name)
        axis.set(title=test, xlabel="waves across a tile", xscale="log", yscale="log")
    figure.axes[0].set_ylabel("spectral density of the fluctuations")
    figure.axes[0].legend(fontsize=8)
    return figure


def _distances(result: xr.Dataset) -> Figure:
    """Figure 11."""
    figure = Figure((9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    edges = (0.5, result.sizes["tile"] + 0.5) * 2
    figure.colorbar(left.imshow(result.distance, origin="lower", extent=edges))
    left.set(title="RMSE between the tasks' mean frames", xlabel="task", ylabel="task")
    error = result.tile_rmse.sel(test="domain").dropna("tile")
    distance = result.wasserstein.sel(tile=error.tile)
    right.plot(distance, error, "o")
    for tile, x, y in zip(error.tile.values, distance.values, error.values, strict=True):
        right.annotate(f" {tile + 1}", (x, y))
    right.set(title="Held-out tasks", xlabel="Wasserstein distance to the source", ylabel="RMSE")
    return figure
