"""The weather that xdyad recognises, and the drivers of the sea that it makes of it.

To add a forcing, add its variables to `FORCINGS` and its formula to `DRIVERS`. A row of
`weather.regression.PRIORS` then says which fields respond to it.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

DRAG = 1.6e-3
"""kg m-3: the density of air times the drag coefficient."""
EXCHANGE = 1.44e-3
"""kg m-3: the same for heat and moisture."""
USUAL_WIND = 7.0
HEAT_CAPACITY = 4.09e6
"""J m-3 K-1, of sea water."""


class Forcing(NamedTuple):
    """How to know a weather variable."""

    standard_names: str
    """A regular expression for whole standard names."""
    names: str
    """The same for variables' own names."""
    units: str
    """Those that the formulas take."""
    limits: tuple[float, float]
    """Values beyond these are missing; most of them beyond means a wrong label."""


def _flux(standard_names: str, names: str) -> Forcing:
    return Forcing(standard_names, names, "W m-2", (-2500, 2500))


FORCINGS = {
    "u": Forcing(
        "eastward_wind",
        r"u_?10m?|10u|u10n|wind_u(_10m)?|uas|u_?wi?nd|ugrd(10m|_10maboveground)?|u|10m_u_component_of_wind",
        "m s-1",
        (-120, 120),
    ),
    "v": Forcing(
        "northward_wind",
        r"v_?10m?|10v|v10n|wind_v(_10m)?|vas|v_?wi?nd|vgrd(10m|_10maboveground)?|v|10m_v_component_of_wind",
        "m s-1",
        (-120, 120),
    ),
    "speed": Forcing(
        "wind_speed",
        r"wind_?speed(_10m)?|si10|10si|ws10m?|wspd|sfcwind|10m_wind_speed",
        "m s-1",
        (0, 120),
    ),
    "stress_u": Forcing(
        "surface_downward_eastward_stress", r"tau_?[xu]|utau|iews|metss|avg_iews", "Pa", (-40, 40)
    ),
    "stress_v": Forcing(
        "surface_downward_northward_stress", r"tau_?[yv]|vtau|inss|mntss|avg_inss", "Pa", (-40, 40)
    ),
    "air": Forcing(
        "air_temperature",
        r"t2m?|2t|temperature_2m|2m_temperature|tas|t_?air|air|tmp(2m|_2maboveground)",
        "degC",
        (-95, 65),
    ),
    "humidity": Forcing("specific_humidity", r"q(2m?|air)?|huss|sh2|2sh|shum", "1", (0, 0.06)),
    "dew_point": Forcing(
        "dew_point_temperature",
        r"d2m|2d|dew_point_temperature_2m|2m_dewpoint_temperature",
        "degC",
        (-100, 45),
    ),
    "relative_humidity": Forcing(
        "relative_humidity", r"rh(2m)?|r2|2r|hurs|relative_humidity_2m", "1", (0, 1.5)
    ),
    "pressure": Forcing(
        "air_pressure_at_(mean_)?sea_level",
        r"msl|m?slp|prmsl|psl|pressure_reduced_to_mean_sea_level|mean_sea_level_pressure",
        "hPa",
        (850, 1100),
    ),
    "net_heat": _flux(
        "surface_(down|up)ward_heat_flux_in_(sea_water|air)", r"q_?net|hfds|net_heat_flux"
    ),
    "shortwave": _flux(
        "surface_(net_downward|downwelling)_shortwave_flux(_in_air)?",
        r"ssrd?|msnswrf|avg_snswrf|s?dswrf|rsds|swr|downward_short_wave_radiation_flux_surface",
    ),
    "longwave": _flux(
        "surface_(net_(down|up)ward|downwelling)_longwave_flux(_in_air)?",
        r"strd?|msnlwrf|avg_snlwrf|s?dlwrf|rlds|lwr|downward_long_wave_radiation_flux_surface",
    ),
    "latent": _flux("surface_(down|up)ward_latent_heat_flux", r"m?slhf|avg_slhtf"),
    "sensible": _flux("surface_(down|up)ward_sensible_heat_flux", r"m?sshf|avg_ishf"),
}
_EXTREME = r"(?<![a-z])(max|min|mx|mn)(imum|\d|(?![a-z]))|gust|(tas|t)(max|min)"


def find_forcings(ds: xr.Dataset) -> dict[str, str]:
    """The variable for each key of `FORCINGS` that a Dataset holds; never a daily extreme."""
    found = {}
    for role, forcing in FORCINGS.items():
        ranks = {}
        for name, item in ds.data_vars.items():
            stated = str(item.attrs.get("standard_name", ""))
            by_standard = bool(re.fullmatch(forcing.standard_names, stated or str(name), re.I))
            by_name = bool(re.fullmatch(forcing.names, str(name), re.I)) and not stated.startswith(
                ("sea_", "eastward_sea", "northward_sea")
            )
            notes = (item.attrs.get(key, "") for key in ("cell_methods", "step_type", "long_name"))
            if (by_standard or by_name) and not re.search(
                _EXTREME, " ".join(map(str, (name, *notes))).lower()
            ):
                # Winds at 100 m have the standard name too, so the usual name counts for more.
                ranks[str(name)] = (
                    by_name,
                    by_standard,
                    "10" in re.findall(r"\d+", str(name)),
                    -item.ndim,
                )
        if ranks:
            found[role] = max(ranks, key=ranks.__getitem__)
    return found


def is_upward(role: str, item: xr.Variable) -> bool:
    """Whether a heat flux counts what leaves the sea as positive."""
    # ECMWF's fluxes are all positive downward, whatever standard name they are given.
    if FORCINGS[role].units != "W m-2" or item.attrs.get("GRIB_centre") == "ecmf":
        return False
    return "upward" in str(item.attrs.get("standard_name")) or item.attrs.get("positive") == "up"


Values = Mapping[str, np.ndarray]


class Driver(NamedTuple):
    """What moves the sea. It is formed at each step of the weather, before any mean."""

    formula: Callable[[Values], np.ndarray]
    needs: tuple[str, ...]
    """It can be formed from any one of these forcings."""
    units: str
    usual: float
    """The size of its daily departures, in `units`."""
    seasonal: float
    """The variance of its annual cycle over that of those departures."""


def _speed(given: Values) -> np.ndarray:
    if "speed" in given:
        return given["speed"]
    if "u" in given:
        return np.sqrt(given["u"] ** 2 + given["v"] ** 2)
    return np.sqrt(np.hypot(given["stress_u"], given["stress_v"]) / DRAG)


def _stress(given: Values, axis: str) -> np.ndarray:
    stated = given.get(f"stress_{axis}")
    return DRAG * _speed(given) * given[axis] if stated is None else stated


def _saturated(celsius: np.ndarray) -> np.ndarray:
    """Specific humidity at saturation and sea level, by Magnus's formula."""
    return 0.622 * 6.11 / 1013 * np.exp(17.62 * celsius / (243.1 + celsius))


def _air_heat(given: Values) -> np.ndarray:
    """The air's side of the bulk sensible and latent heat fluxes, in a usual wind."""
    if "humidity" in given:
        humidity = given["humidity"]
    elif "dew_point" in given:
        humidity = _saturated(given["dew_point"])
    else:
        humidity = given.get("relative_humidity", 0.8) * _saturated(given["air"])
    return EXCHANGE * USUAL_WIND * (1005 * given["air"] + 2.5e6 * humidity)


_FLUXES = ("shortwave", "longwave", "latent", "sensible")


def _heat_flux(given: Values) -> np.ndarray:
    if "net_heat" in given:
        return given["net_heat"]
    return np.sum([given[name] for name in _FLUXES if name in given], 0)


DRIVERS = {
    "wind_speed": Driver(_speed, ("speed", "u", "stress_u"), "m s-1", 2.5, 0.1),
    "eastward_stress": Driver(
        lambda given: _stress(given, "u"), ("u", "stress_u"), "Pa", 0.06, 0.1
    ),
    "northward_stress": Driver(
        lambda given: _stress(given, "v"), ("v", "stress_v"), "Pa", 0.06, 0.1
    ),
    "air_heat": Driver(_air_heat, ("air",), "W m-2", 50, 2.0),
    "heat_flux": Driver(_heat_flux, ("net_heat", *_FLUXES), "W m-2", 60, 1.0),
    "pressure": Driver(lambda given: given["pressure"], ("pressure",), "hPa", 6, 0.1),
}
