"""The scores as one long table."""

import pandas as pd
import xarray as xr

from xdyad._files import PathLike, whole_file
from xdyad.cf.names import LEAD
from xdyad.verify.metrics import METRICS

COLUMNS = ("field", "system", "metric", "lead", "season", "coast", "tile")
_VIEWS = ("", "_overall", "_by_season", "_by_coast", "_by_tile")


def to_table(scores: xr.Dataset) -> pd.DataFrame:
    """One row for each score but the spectra and maps.

    Args:
        scores: What `verify` returned.

    Returns:
        Columns field, system, metric, lead, season, coast and tile ("all" where they are pooled),
        then value, the interval's low and high, units, and the field's verdict.
    """
    scores = scores.swap_dims({LEAD: "lead"})
    parts = []
    for name, metric in METRICS.items():
        for view in _VIEWS:
            if name + view not in scores or "wavenumber" in scores[name + view].dims:
                continue
            part = scores[name + view].to_series().to_frame("value")
            if (bounds := scores.get(f"{name}{view}_interval")) is not None:
                for bound in ("low", "high"):
                    part[bound] = bounds.sel(bound=bound).to_series()
            part = part.reset_index().assign(metric=name)
            part["units"] = part.field.map(scores["units"].to_series()).map(metric.units.format)
            parts.append(part.assign(**dict.fromkeys(set(COLUMNS) - set(part), "all")))
    table = pd.concat(parts, ignore_index=True).dropna(subset="value")
    table["verdict"] = table.field.map(scores.verdict.to_series())
    return table.reindex(columns=[*COLUMNS, "value", "low", "high", "units", "verdict"])


def write_csv(scores: xr.Dataset, path: PathLike) -> None:
    """Write `to_table(scores)` as CSV, whole or not at all.

    Args:
        scores: What `verify` returned.
        path: The file. Names that a spreadsheet would run as formulas get a leading apostrophe.
    """
    table = to_table(scores)
    for column in ("field", "units"):
        # Where the list separator is a semicolon, a spreadsheet starts a new cell after one.
        table[column] = table[column].str.replace(
            r"(^|[;\t\r\n])(?=[\s\"]*[-=+@])", r"\1'", regex=True
        )
    with whole_file(path) as scratch:
        table.to_csv(scratch, index=False, float_format="%.6g")
