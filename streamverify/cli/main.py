"""The `streamverify` command: its table of subcommands, and how failures become exit codes."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
import traceback
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from streamverify import __version__
from streamverify.cli import (
    demo,
    enroll,
    fleet,
    history,
    live,
    models,
    options,
    output,
    registry,
    research,
    speakers,
    wyoming,
)
from streamverify.cli.exit_codes import (
    EXIT_CODES,
    EXIT_ERROR,
    EXIT_INTERRUPTED,
    EXIT_TERMINATED,
    VerdictCommand,
    VerdictExit,
)
from streamverify.errors import StreamVerifyError, UnknownSpeakerError
from streamverify.events import Error

_COMMANDS_BY_PANEL = {
    "Everyday": (demo.demo, enroll.enroll, live.verify, live.listen, live.compare, live.devices),
    "Service": (fleet.serve, fleet.publish, fleet.dashboard, history.history),
    "Home Assistant": (wyoming.wyoming, wyoming.remove_gateway),
    "Models and research": (models.train, models.calibrate, research.score, research.evaluate),
}
_VERDICT_COMMANDS = (live.verify, live.compare, fleet.publish)

app = typer.Typer(
    help="Verify speakers from a microphone, files or MQTT, at the false-accept rate you ask for.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for panel, commands in _COMMANDS_BY_PANEL.items():
    for command in commands:
        command_class = VerdictCommand if command in _VERDICT_COMMANDS else None
        app.command(cls=command_class, rich_help_panel=panel)(command)
app.add_typer(speakers.app, name="speakers", rich_help_panel="Everyday")
app.add_typer(registry.app, name="models", rich_help_panel="Models and research")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        output.print_text(f"streamverify {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    _configure_process()
    exit_code = EXIT_ERROR
    # Registered first, so it runs after the libraries' own exit handlers.
    atexit.register(lambda: _flush_and_exit(exit_code))
    exit_code = _run_app()
    sys.exit(exit_code)


def _configure_process() -> None:
    # The matrices are small: BLAS's own threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # typer obeys these even when its output is redirected.
    for variable in ("FORCE_COLOR", "GITHUB_ACTIONS", "PY_COLORS", "TTY_COMPATIBLE"):
        os.environ.pop(variable, None)
    # Importing numba creates many long-lived objects, which each collection would traverse.
    gc.set_threshold(50_000)
    # Unwinding removes temporary files and restores the terminal.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(EXIT_TERMINATED))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    log = logging.getLogger("streamverify")
    log.setLevel(logging.INFO)
    log.handlers = [output.LogHandler()]


def _run_app() -> int:
    state = options.InvocationState()
    try:
        app(prog_name="streamverify", obj=state)
    except VerdictExit as verdict:
        return int(verdict.code or 0)
    except SystemExit as request:
        # typer exits with 1, which means reject, on an EOFError, a closed pipe or an abort.
        if request.code in (EXIT_CODES["reject"], EXIT_CODES["undecided"]):
            return _report_error("the input or the output was closed", state)
        return request.code if isinstance(request.code, int) else EXIT_ERROR
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except UnknownSpeakerError as error:
        names = " or ".join(error.near_names)
        hint = f"did you mean {names}?" if names else "see `speakers list`"
        return _report_error(f"{error}; {hint}", state)
    except StreamVerifyError as error:
        return _report_error(str(error), state)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return _report_error(message, state)
    except MemoryError:
        return _report_error("out of memory", state)
    except BaseException as error:  # a bug, but Python's own exit code would mean reject
        with suppress(Exception):
            traceback.print_exc()
        return _report_error(f"unexpected {type(error).__name__}; please report it", state)
    return EXIT_ERROR


def _report_error(message: str, state: options.InvocationState) -> int:
    """Print to whichever streams still work."""
    with suppress(Exception):
        if state.as_json:
            output.print_json(Error(0.0, None, "failed", message).to_dict())
    with suppress(Exception):
        output.print_status(message, "error", "red")
    return EXIT_ERROR


def _flush_and_exit(exit_code: int) -> NoReturn:
    """Skip the interpreter's teardown.

    With numba loaded it takes longer than scoring a clip, and soxr's bindings report each object
    that a traceback still references as a leak.
    """
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError, ValueError:
            exit_code = EXIT_ERROR
    os._exit(exit_code)
