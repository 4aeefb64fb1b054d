"""The `xdyad` command. Each subcommand is a few lines over the Python call of the same purpose."""

import atexit
import gc
import sys

import typer

from xdyad.cli import demo, export, forecast, hindcast, inspect, prepare, train, verify
from xdyad.errors import InputError, LateDataError, ModelError, StoreError, XdyadError

EXIT_CODES = {LateDataError: 3, InputError: 2, ModelError: 2, StoreError: 2}
"""Most specific first; any other failure exits with 1."""

app = typer.Typer(
    help="Forecast the ocean surface from its recent past.",
    no_args_is_help=True,
    add_completion=False,
    # A rich traceback would print local variables, and rich is slow to import.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    inspect.inspect,
    prepare.prepare,
    train.train,
    forecast.forecast,
    hindcast.hindcast,
    verify.verify,
    export.export,
):
    app.command()(command)


def main() -> None:
    """Run the command; a refusal becomes one line on standard error and an exit code."""
    atexit.register(gc.freeze)  # a last collection of torch's objects would take half a second
    try:
        app()
    except (XdyadError, OSError) as error:
        typer.echo(f"xdyad: {error}", err=True)
        sys.exit(next((code for kind, code in EXIT_CODES.items() if isinstance(error, kind)), 1))
