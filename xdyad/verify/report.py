"""The scores as one HTML page that needs no other file, script or network."""

from base64 import b64encode
from typing import Any

import jinja2
import numpy as np
import xarray as xr

from xdyad._files import PathLike, whole_file
from xdyad.cf.names import LEAD, START
from xdyad.cf.time import show_time
from xdyad.plot.api import Kind, plot
from xdyad.plot.style import as_png, captioned
from xdyad.verify.metrics import FORECAST, METRICS
from xdyad.verify.statistics import COASTAL_CELLS
from xdyad.verify.verdict import spoken

MOST_LEADS = 12
MOST_TILES = 10

Row = tuple[str, list[float]]


def write_report(scores: xr.Dataset, path: PathLike) -> None:
    """Write the verdict, pictures and tables as one HTML file, whole or not at all.

    Args:
        scores: What `verify` returned.
        path: The file.
    """
    loader = jinja2.PackageLoader("xdyad.verify", ".")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    pages.filters["number"] = _number
    starts = scores[START].values
    page = pages.get_template("report.html").render(
        about=scores.attrs,
        starts=len(starts),
        dates=" to ".join(dict.fromkeys(map(show_time, starts[[0, -1]]))),
        trained=int(scores.trained_on.sum()),
        coastal_cells=COASTAL_CELLS,
        fields=[_section(scores, name) for name in dict.fromkeys(scores.part_of.values)],
    )
    with whole_file(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _section(scores: xr.Dataset, name: str) -> dict[str, Any]:
    kinds: list[Kind] = ["scores", "map"]
    if "true_spectrum" in scores:
        kinds.append("spectra")
    pictures = {
        kind: b64encode(as_png(plot(scores, kind, variables=name))).decode() for kind in kinds
    }
    count = scores.sizes[LEAD]
    shown = np.linspace(0, count - 1, min(count, MOST_LEADS)).round().astype(int)
    parts = scores.isel({"field": scores.part_of.values == name, LEAD: shown})
    field = parts.sel(field=name)
    own, units = field.sel(system=FORECAST), field["units"].item()
    overall = {
        spoken(system): [
            field[score].sel(system=system).item()
            for score in ("rmse_overall", "relative_rmse_overall", "skill_overall")
        ]
        for system in field.system.values
    }
    skill: list[Row] = [("All starts", own.skill.values.tolist())]
    for dim, words in (("season", "Starts in {}"), ("coast", "In {} water")):
        if f"skill_by_{dim}" in own:
            skill += _rows(own[f"skill_by_{dim}"], dim, words)
    bounds = own.get("skill_overall_interval")
    return {
        "name": name,
        "verdict": own.verdict.item(),
        "rmse": captioned("RMSE", units),
        "leads": own.lead.values.tolist(),
        "lead_name": own.lead.attrs["long_name"].capitalize(),
        "overall": overall,
        "interval": bounds.values.tolist() if bounds is not None and bounds.notnull().all() else [],
        "errors": _rows(field.rmse, "system", "{}"),
        "metrics": _metric_rows(parts.sel(system=FORECAST), name),
        "skill": [row for row in skill if not np.isnan(row[1]).all()],
        "tiles": _worst_tiles(own),
        "pictures": pictures,
    }


def _rows(values: xr.DataArray, dim: str, words: str) -> list[Row]:
    return [
        (words.format(spoken(label)), values.sel({dim: label}).values.tolist())
        for label in values[dim].values
    ]


def _metric_rows(parts: xr.Dataset, whole: str) -> list[Row]:
    """Every metric of a field; for a pair, its components' where the pair has none."""
    rows = []
    for name, metric in METRICS.items():
        if name not in parts or "wavenumber" in parts[name].dims or name in ("rmse", "skill"):
            continue
        held = parts[name].dropna("field", how="all")
        for label in [whole] if whole in held.field else held.field.values:
            title = metric.title if label == whole else f"{metric.title} of {label}"
            units = metric.units.format(parts["units"].item(0))
            rows.append((captioned(title, units, 60), held.sel(field=label).values.tolist()))
    return rows


def _worst_tiles(own: xr.Dataset) -> list[Row]:
    if own.sizes["tile"] < 2:
        return []
    places = [name for name in ("task", "latitude", "longitude") if f"tile_{name}" in own.coords]
    places += [] if "latitude" in places else ["row", "column"]
    rows = []
    for index in np.argsort(own.skill_by_tile.values)[:MOST_TILES]:
        tile = own[["rmse_by_tile", "skill_by_tile"]].isel(tile=index)
        where = {name: tile[f"tile_{name}"].item() for name in places}
        text = ", ".join(
            f"{k} {round(v, 2) if isinstance(v, float) else v}" for k, v in where.items()
        )
        rows.append(
            (f"Tile {index}: {text}", [tile.rmse_by_tile.item(), tile.skill_by_tile.item()])
        )
    return rows


def _number(value: float) -> str:
    if np.isinf(value):
        return "fails"
    return "" if np.isnan(value) else f"{value:#.3g}".rstrip(".") if value else "0"
