"""The command line: parse arguments, call the library, render."""

from __future__ import annotations

import os
import sys
import warnings
from typing import Annotated

import typer

from .. import __version__
from .._errors import Error
from . import caching, converting, feeding, generating, genomics, inspecting, planning, running
from .rendering import complain

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    feeding.feed,
    planning.plan,
    converting.convert,
    generating.problems,
    generating.generate,
    running.run,
    inspecting.inspect,
    inspecting.head,
    inspecting.verify,
    caching.index,
    caching.cache,
):
    app.command()(command)
app.add_typer(genomics.app, name="genomics")


@app.callback(invoke_without_command=True)
def _options(context: typer.Context, version: Annotated[bool, typer.Option("--version")] = False) -> None:
    """Convert, inspect and feed sequence data: token files, tables, chats, TFRecords and more."""
    if version or context.invoked_subcommand is None:
        print(f"batchmill {__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: list[str] | None = None) -> int:
    """Run a command. A user's mistake ends in one line and a non-zero status, not a traceback."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
            return int(app(arguments, prog_name="batchmill", standalone_mode=False) or 0)
    except typer.Abort:
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (Error, OSError) as error:
        complain("error", str(error))
        return 1
    except typer.TyperException as error:
        complain("error", getattr(error, "format_message", error.__str__)())
        return 2
