"""`xdyad inspect`."""

import typer

from xdyad.cli import options


def inspect(
    source: options.Input,
    region: options.Region = None,
    time: options.Time = None,
    date_format: options.DateFormat = None,
    variables: options.Variables = None,
    names: options.Names = None,
    units: options.Units = None,
    depth: options.Depth = None,
) -> None:
    """Show what is recognised in the input and what is missing; fail if it cannot be used."""
    from xdyad.ocean.describe import describe
    from xdyad.ocean.standard import as_sea

    ds = options.open_input(source, region, time, date_format)
    hints = options.reading(variables, names, units, depth)
    typer.echo(describe(ds, **hints))
    as_sea(ds, **hints)
