"""Options that several commands share, declared once as the fields of a dataclass."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Any


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass parameter, and give `command` the dataclass."""
    own = inspect.signature(command).parameters
    groups = {
        name: inspect.signature(item.annotation).parameters
        for name, item in own.items()
        if isinstance(item.annotation, type) and is_dataclass(item.annotation)
    }

    @wraps(command)
    def grouped(**given: Any) -> None:
        for name, fields in groups.items():
            given[name] = own[name].annotation(**{field: given.pop(field) for field in fields})
        command(**given)

    shown = [item for name in own for item in groups.get(name, {name: own[name]}).values()]
    grouped.__annotations__ = {item.name: item.annotation for item in shown}
    grouped.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [item.replace(kind=item.KEYWORD_ONLY) for item in shown]
    )
    return grouped
