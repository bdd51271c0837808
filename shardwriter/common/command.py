"""What the two commands share: exit statuses, and errors as one line."""

import io
import os
import sys
import warnings
from typing import Annotated, NoReturn

import typer

from shardwriter.common.signals import Stopped
from shardwriter.errors import SpeechShardsError, UsageError

FAILED, WRONG_USAGE = 1, 2


def new_app(help: str) -> typer.Typer:
    app = typer.Typer(help=help, pretty_exceptions_enable=False)

    @app.callback()
    def before_any_command(
        version: Annotated[
            bool, typer.Option("--version", help="Print the release.", is_eager=True, callback=_print_release)
        ] = False,
    ) -> None:
        pass

    return app


def _print_release(context: typer.Context, wanted: bool) -> None:
    if wanted:
        from shardwriter.common.version import release

        print(f"{context.info_name} {release()}")
        raise typer.Exit


def run(app: typer.Typer, name: str) -> NoReturn:
    warnings.formatwarning = lambda message, *_, **__: f"{name}: warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As stderr does, for users' text that the terminal lacks.
    try:
        status = app(sys.argv[1:] or ["--help"], prog_name=name, standalone_mode=False)
        sys.stdout.flush()
    except typer.TyperException as error:
        _fail(name, f"{error.format_message().rstrip('.')}. See `{name} --help`.", WRONG_USAGE)
    except SpeechShardsError as error:
        _fail(name, str(error), WRONG_USAGE if isinstance(error, UsageError) else FAILED)
    except Stopped as stop:
        _fail(name, f"Stopped by {stop}. Run the same command again to go on.", stop.status)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except OSError as error:
        _fail(name, str(error), FAILED)
    sys.exit(status if sys.argv[1:] else WRONG_USAGE)


def _fail(name: str, message: str, status: int) -> NoReturn:
    print(f"{name}: error: {' '.join(message.splitlines())}", file=sys.stderr)
    sys.exit(status)
