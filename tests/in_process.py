"""Runs the command line in the test's own process, which saves starting Python and NumPy."""

import logging
import os
import signal
import subprocess
import tempfile
import threading
import warnings
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from unittest import mock

from streamdp import cli

HIDDEN_WARNINGS = DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning


def run(arguments, stdin, env, cwd):
    """Like `subprocess.run`. The three streams have real descriptors, and the input is a pipe."""
    threads = set(threading.enumerate())
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        with (
            _pipe_holding(stdin) as pipe,
            out.open("w", encoding="utf-8") as stdout,
            err.open("w", encoding="utf-8", errors="backslashreplace") as stderr,
            mock.patch.multiple("sys", stdin=pipe, stdout=stdout, stderr=stderr),
            mock.patch.dict(os.environ, env),
            chdir(cwd),
            _fresh_logging_and_signals(),
        ):
            cli.log_to_standard_error()
            status = cli.execute(arguments)
        printed = out.read_bytes().decode(), err.read_bytes().decode()
    for thread in set(threading.enumerate()) - threads:
        thread.join(30)
        assert not thread.is_alive(), f"the command left the thread {thread.name!r} running"
    return subprocess.CompletedProcess(arguments, status, *printed)


@contextmanager
def _pipe_holding(data):
    def write():
        with suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
            pipe.write(data)

    reading, writing = os.pipe()
    with os.fdopen(reading, encoding="utf-8") as pipe:
        threading.Thread(target=write, name="standard input").start()
        yield pipe


@contextmanager
def _fresh_logging_and_signals():
    """As a new interpreter has them. Whatever the command changes is put back."""
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.resetwarnings()
        for category in HIDDEN_WARNINGS:
            warnings.simplefilter("ignore", category)
        for logger in logging.root, cli.log:
            stack.enter_context(mock.patch.object(logger, "handlers", []))
        for logger in cli.log, logging.getLogger("streamdp.field_log"):
            stack.callback(logger.setLevel, logger.level)
        for number in signal.SIGTERM, signal.SIGINT:
            stack.callback(signal.signal, number, signal.getsignal(number))
        yield
