"""The command line: one file for each command, wiring only.

It may import anything, and does so when a command runs, so that --help is quick. predict.py passes
raw records on without opening them, and no other command holds one.
"""

import gc
import logging
import os
import resource
import sys
import threading
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import click

from streamdp.errors import OUT_OF_MEMORY, StreamdpError, describe_unforeseen, lacks_memory

COMMANDS = (
    "run",
    "evaluate",
    "predict",
    "serve",
    "explain",
    "demo",
    "check",
    "plan",
    "statement",
    "audit",
    "study",
    "worker",
)
INTERRUPTED = 130
_OUT_OF_MEMORY_LINE = f"streamdp: error: {OUT_OF_MEMORY}\n".encode()

log = logging.getLogger("streamdp")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"streamdp.cli.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="streamdp")
def streamdp() -> None:
    """Learn a classifier from a stream of sensitive records, within one privacy budget."""


class _StandardError(logging.Handler):
    """Looks up sys.stderr each time, because the progress display swaps it."""

    def emit(self, record: logging.LogRecord) -> None:
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        try:
            print(f"streamdp: {level}{record.getMessage()}", file=sys.stderr, flush=True)
        except OSError:
            _silence(sys.stderr.fileno())


def _silence(descriptor: int) -> None:
    """Python would otherwise complain at exit, when it flushes a closed pipe."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _leave_for_lack_of_memory() -> NoReturn:
    """At once, as after a kill, which the state is made for. Cleaning up would need memory."""
    with suppress(OSError):
        os.write(2, _OUT_OF_MEMORY_LINE)
    os._exit(1)


def _thread_failed(failure: threading.ExceptHookArgs) -> None:
    if lacks_memory(failure.exc_value):
        _leave_for_lack_of_memory()
    if failure.exc_value is not None:
        log.error("%s", describe_unforeseen(failure.exc_value))


def _forbid_core_dumps() -> None:
    """One would put the open batch and the noise on disk."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Linux ignores that limit if it pipes dumps to a program, but then leaves the memory out.
    with suppress(OSError):
        Path("/proc/self/coredump_filter").write_text("0")


def main() -> None:
    _forbid_core_dumps()
    # The matrices are small: more threads only burn CPU.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A slice of records is a few thousand short-lived tuples, which need no collecting.
    gc.set_threshold(20_000)
    log_to_standard_error()
    threading.excepthook = _thread_failed
    status = execute(sys.argv[1:])
    gc.freeze()  # or else Python walks every object several times on its way out
    sys.exit(status)


def log_to_standard_error() -> None:
    log.addHandler(_StandardError())
    log.setLevel(logging.INFO)
    warnings.showwarning = lambda message, *_: log.warning("%s", message)


def execute(arguments: list[str]) -> int:
    """Runs one command, logs its error if it has one, and gives the exit status."""
    try:
        with streamdp.make_context("streamdp", arguments) as context:
            streamdp.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        log.error("%s", error.format_message())
        return error.exit_code
    except BrokenPipeError:
        _silence(sys.stdout.fileno())
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if lacks_memory(error):
            _leave_for_lack_of_memory()
        if isinstance(error, StreamdpError):
            log.error("%s", error)
            return error.exit_status
        if isinstance(error, OSError):
            log.error("%s%s", error.strerror, f": {error.filename}" if error.filename else "")
            _silence(sys.stdout.fileno())
        else:
            log.error("%s", describe_unforeseen(error))
        return 1
    return 0
