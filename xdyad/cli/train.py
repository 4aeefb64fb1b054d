"""`xdyad train`."""

from pathlib import Path
from typing import Annotated

import typer

from xdyad._files import refuse_overwrite
from xdyad.cli import options


@options.with_groups
def train(
    *,
    source: options.Input,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    weather: options.Weather = None,
    max_time: Annotated[str | None, typer.Option(help="Such as 10min. Default: 5min.")] = None,
    max_steps: Annotated[int | None, typer.Option(help="Optimiser steps.")] = None,
    preset: Annotated[str | None, typer.Option(help="dyad, paper, paper-unet, ...")] = None,
    start_from: Annotated[
        str, typer.Option(help="A model file, 'bundled', or 'scratch' for fresh weights.")
    ] = "bundled",
    validate_from: Annotated[str | None, typer.Option(help="The first validation date.")] = None,
    confirm: Annotated[
        bool, typer.Option(help="Keep tuned weights only if held-out dates confirm their gain.")
    ] = True,
    steps: Annotated[int | None, typer.Option(help="Time steps that the loss runs over.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Windows in a batch.")] = None,
    seed: Annotated[int, typer.Option(help="Fixes the first weights and the batches.")] = 0,
    device: Annotated[str | None, typer.Option(help="cpu or cuda.")] = None,
    devices: Annotated[int, typer.Option(help="How many to train on at once.")] = 1,
    checkpoint: Annotated[
        Path | None, typer.Option(help="A folder from which the same command resumes.")
    ] = None,
    reading: options.Reading,
) -> None:
    """Train a model on a record, and write it as one safetensors file."""
    if output.is_dir() or (output.suffix != ".safetensors" and output.exists()):
        raise typer.BadParameter(f"{output} exists and is no model file.", param_hint="--output")
    ds = reading.open(source)
    refuse_overwrite(
        output, ds, weather, None if start_from in ("bundled", "scratch") else start_from
    )
    model = ds.dyad.fit(
        weather=weather,
        max_time=max_time,
        max_steps=max_steps,
        preset=preset,
        start_from=None if start_from == "scratch" else start_from,
        validate_from=validate_from,
        confirm=confirm,
        steps=steps,
        batch_size=batch_size,
        seed=seed,
        device=device,
        devices=devices,
        checkpoint=checkpoint,
        **reading.hints,
    )
    model.save(output)
    typer.echo(f"Wrote {output}.\n{model.summary()}")
