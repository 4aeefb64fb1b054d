"""Checks of what users pass, whose refusals name the argument to change."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from xdyad.errors import InputError


def check_whole(least: int, most: int | None = None, /, **values: Any) -> None:
    """Refuse any of `values` that is no whole number in this range."""
    for name, value in values.items():
        if not isinstance(value, Integral) or not least <= int(value) <= (most or math.inf):
            span = f", {least} or more" if most is None else f" from {least} to {most:,}"
            raise InputError(f"{name}={value!r} must be a whole number{span}.")


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    """Refuse a value that is not one of `choices`."""
    if value not in (known := list(choices)):
        raise InputError(f"{name}={value!r} is not known; choose from {known}.")


def listed(names: str | Iterable[str]) -> list[str]:
    """One name or several, as a list."""
    return [names] if isinstance(names, str) else list(names)
