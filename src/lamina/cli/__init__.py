"""The `lamina` command. Each command's module imports its work only when it runs."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from cyclopts import App, CycloptsError, MissingArgumentError, Parameter

from lamina.cli.terminal import say
from lamina.core import __version__
from lamina.core.errors import LaminaError, LaminaWarning

COMMANDS = (
    "demo",
    "label",
    "check",
    "train",
    "predict",
    "review",
    "evaluate",
    "compare",
    "measure",
    "report",
    "export",
    "quantise",
    "study",
    "networks",
)
REFUSED = 2
INTERRUPTED = 130


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    app = App(
        name="lamina",
        help="Segment CT, MR and OCT scans. For research only; not a medical device.",
        version=__version__,
        default_parameter=Parameter(negative=()),
    )
    wanted = [name for name in COMMANDS if name in arguments[:1]] or COMMANDS
    for place, name in enumerate(wanted):
        app.command(getattr(import_module(f"lamina.cli.{name}"), name), sort_key=place)

    shown: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            say(f"Warning: {message}", error=True)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", LaminaWarning)
        warnings.showwarning = show
        try:
            command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
            return command(*bound.args, **bound.kwargs) or 0
        except MissingArgumentError as error:
            name = error.argument.name if error.argument else "an argument"
            say(f"lamina {arguments[0]} needs a value for {name}. See --help.", error=True)
            return REFUSED
        except (LaminaError, CycloptsError, OSError) as error:
            say(str(error), error=True)
            return REFUSED
        except KeyboardInterrupt:
            say("Interrupted. Finished files are kept.", error=True)
            return INTERRUPTED


def main() -> None:
    # Read when torch loads. By default its idle threads spin for so long that, if another program
    # holds one core, each step takes ten times as long or more.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # or it searches every package
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    status = run(sys.argv[1:])
    gc.freeze()  # or the exit searches all of torch for garbage, several times
    sys.exit(status)
