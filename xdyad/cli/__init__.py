"""The `xdyad` command. Each subcommand is a few lines over the Python call of the same purpose."""

import atexit
import gc
import sys
import traceback
from collections.abc import Callable

import typer

from xdyad._threads import keep_freed_memory
from xdyad.cli import demo, forecast, inspect, products, stores, train, verify
from xdyad.cli.summary import exit_code, printing_no_password
from xdyad.errors import XdyadError

app = typer.Typer(
    help="Forecast the ocean surface from its recent past.",
    no_args_is_help=True,
    add_completion=False,
    # A rich traceback would print local variables, and rich is slow to import.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: tuple[Callable[..., None], ...] = (
    demo.demo,
    inspect.inspect,
    stores.prepare,
    train.train,
    forecast.forecast,
    forecast.hindcast,
    verify.verify,
    stores.export,
    *products.COMMANDS,
)
for command in _COMMANDS:
    app.command()(command)


def main() -> None:
    """Run the command; a refusal becomes one line on standard error and an exit code."""
    atexit.register(gc.freeze)  # a last collection of torch's objects would take half a second
    usual = gc.get_threshold()
    gc.set_threshold(100_000)  # or the collector walks through torch again and again as it loads
    keep_freed_memory()
    with printing_no_password(sys.argv):
        try:
            app()
        except (XdyadError, OSError) as error:
            typer.echo(f"xdyad: {error}", err=True)
            sys.exit(exit_code(error))
        except Exception:
            traceback.print_exc()  # here, where passwords are still hidden
            sys.exit(1)
        finally:
            gc.set_threshold(*usual)
