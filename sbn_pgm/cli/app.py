"""The list of commands, and the one place where their errors and warnings become text."""

import io
import logging
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Annotated, Any

import typer

from sbn_pgm.cli import build, check, demo, export, fit, paper, plot, questions, rows, screen, show
from sbn_pgm.cli.command import command
from sbn_pgm.errors import DataWarning

__all__ = ["main"]

_COMMANDS: dict[str, list[Any]] = {
    "Start here": [demo.demo],
    "Make a network": [build.build, fit.fit],
    "Use a network": [
        rows.predict,
        rows.score,
        rows.impute,
        show.show,
        questions.query,
        questions.sample,
        check.check,
        export.export,
        plot.plot,
    ],
    "The paper": [paper.size, paper.reproduce],
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. The status is 0, 1 if it failed, or 2 if it was called wrongly."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    with _process_settings():
        try:
            return _app()(arguments, prog_name="sbn-pgm", standalone_mode=False) or 0
        except Exception as error:
            screen.aside("Error", _explain(error), "bold red")
            return getattr(error, "exit_code", 1)


def _app() -> typer.Typer:
    app = typer.Typer(
        add_completion=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_about)
    for panel, functions in _COMMANDS.items():
        for function in functions:
            app.command(rich_help_panel=panel)(command(function))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"sbn-pgm {version('sbn-pgm')}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", metavar="", callback=_print_version, help="Show the version and exit."
)


def _about(_: Annotated[bool, _VERSION] = False) -> None:
    """Sigmoid belief networks from your tables: built with a guarantee, or trained."""


def _explain(error: Exception) -> str:
    if hasattr(error, "format_message"):  # Typer's usage errors share no public base class.
        context = getattr(error, "ctx", None)
        path = context.command_path if context else "sbn-pgm"
        return f"{error.format_message()} See '{path} --help'."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    expected = isinstance(error, ValueError | OSError | ArithmeticError)
    return str(error) if expected else f"{type(error).__name__}: {error}"


@contextmanager
def _process_settings() -> Iterator[None]:
    """Only our own notes reach the screen, and any name or whole number can be printed."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    level, digits = logging.root.manager.disable, sys.get_int_max_str_digits()
    logging.disable()
    sys.set_int_max_str_digits(0)
    # By default these signals end Python on the spot, which would leave a half-written draft.
    is_main = threading.current_thread() is threading.main_thread()
    endings = [s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP")] if is_main else []
    endings = [ending for ending in endings if signal.getsignal(ending) == signal.SIG_DFL]
    for ending in endings:
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        with warnings.catch_warnings(action="default", category=DataWarning):
            warnings.showwarning = _show_warning
            yield
    finally:
        for ending in endings:
            signal.signal(ending, signal.SIG_DFL)
        logging.disable(level)
        sys.set_int_max_str_digits(digits)


def _show_warning(
    message: Warning | str, category: type[Warning], *_: object, **__: object
) -> None:
    if issubclass(category, DataWarning):
        screen.note(str(message))
