"""Pair each field of a forecast with its truth, and settle its units."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from xdyad.cf.detect import Field, Names, gridded_variables, recognised_fields
from xdyad.cf.units import Conversion, conversion, stated_units
from xdyad.errors import InputError
from xdyad.record.record import Record
from xdyad.verify.runs import Runs


@dataclass(frozen=True, eq=False)
class Pairing:
    """A forecast field and its truth."""

    label: str
    forecast: Field
    truth: Field
    units: Conversion
    """The forecast's."""


def counterparts(
    runs: Runs, truth: xr.Dataset, names: Names, every_field: bool
) -> dict[Field, Field]:
    """Each field's truth: of the same name, else the same standard name, else the same kind."""
    offered, gridded = recognised_fields(truth, names), gridded_variables(truth)
    kinds = {name: field.kind for field in offered for name in field.names}
    singles = [Field(kinds.get(name, "scalar"), (name,)) for name in gridded]
    found = {}
    for field in runs.fields:
        stated = runs.variables[field.names[0]].attrs.get("standard_name", "")
        kin = [other for other in offered if other.kind == field.kind != "scalar"]
        options = (
            [other for other in offered if other.names == field.names]
            or [
                other for other in kin if truth[other.names[0]].attrs.get("standard_name") == stated
            ]
            or kin
            or [other for other in singles if other.names == field.names]
        )
        if not options and len(gridded) == len(runs.variables) == 1:
            options = [other for other in singles if "scalar" in (other.kind, field.kind)]
        if len(options) > 1:
            raise InputError(
                f"The truth has several fields that could verify {runs.label(field)!r}: "
                f"{[other.names for other in options]}. Keep one, as in "
                f"truth[{list(options[0].names)}]."
            )
        if options:
            found[field] = options[0]
    if not found or (every_field and len(found) < len(runs.fields)):
        lacking = [runs.label(field) for field in runs.fields if field not in found]
        raise InputError(
            f"The truth has no counterpart of {lacking} among {gridded}. Say what its variables "
            "are, as in names={'temperature': 'T'}."
        )
    return found


def forecast_units(runs: Runs, field: Field, record: Record, truth: Field) -> Conversion:
    """A forecast that states no units is taken to have the truth's."""
    own = record.origin.conversions[truth.names[0]]
    stated = [stated_units(runs.variables[name].attrs) for name in field.names]
    if len(set(stated)) > 1:
        raise InputError(f"The forecast's {field.names} are in {stated}. Give both the same units.")
    if stated[0] in (None, own.units):
        return own
    same_numbers = field.traits.roles and not field.traits.converted
    if truth.kind == "scalar" and not same_numbers and own.units is not None:
        raise InputError(
            f"The forecast of {field.names[0]!r} is in {stated[0]!r} and its truth in "
            f"{own.units!r}. Convert one, or say what it is, as in names={{'temperature': 'T'}}."
        )
    return conversion(truth.kind, stated[0], field.names[0])


def refuse_mislabel(pairing: Pairing, forecast: np.ndarray, truth: np.ndarray) -> None:
    """Refuse a first frame that is the truth in other units than its label says."""
    both = (np.abs(forecast) < 1e6) & np.isfinite(truth)
    if not pairing.truth.traits.converted or not both.any():
        return
    forecast, truth = forecast[both].astype(float), truth[both].astype(float)
    if pairing.truth.traits.units == "degC":
        mislabelled = abs(abs(np.mean(forecast - truth)) - 273.15) < 15
    else:
        power, true_power = forecast @ forecast, truth @ truth
        alike = forecast @ truth > 0.7 * np.sqrt(power * true_power)
        mislabelled = alike and 1.8 < abs(np.log10(power / true_power)) / 2 < 2.2
    if mislabelled:
        name = pairing.forecast.names[0]
        raise InputError(
            f"The forecast of {name!r} is taken to be in {pairing.units.units!r}, but it runs from "
            f"{forecast.min():.4g} to {forecast.max():.4g} where the truth runs from "
            f"{truth.min():.4g} to {truth.max():.4g}. Arithmetic keeps old labels: give its real "
            f"units in forecast[{name!r}].attrs['units']."
        )
