"""`xdyad inspect`."""

import typer

from xdyad.cli import options


@options.with_groups
def inspect(
    *,
    source: options.Input,
    reading: options.Reading,
) -> None:
    """Show what is recognised in the input and what is missing; fail if it cannot be used."""
    from xdyad.record.describe import describe
    from xdyad.record.standardize import as_record

    ds = reading.open(source)
    typer.echo(describe(ds, **reading.hints))
    as_record(ds, **reading.hints)
