"""The ``skdsf`` command, and its error handling.

`_commands` declares the subcommands. Each imports its implementation lazily, to keep --help fast.
"""

# ruff: noqa: D301 - click needs its \b markers unescaped

import atexit
import gc
import io
import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import click

from skdsf import __version__
from skdsf.cli._analysis_command import analyze
from skdsf.cli._commands import check, demo, evaluate, extract, predict, train
from skdsf.cli._individual_commands import assess, change, norms
from skdsf.cli._messages import UnusableScansError, print_warning
from skdsf.cli._morph_command import morph

_INDIVIDUAL_COMMANDS = norms, assess, change, morph
_GC_THRESHOLD = 50_000  # allocations between two collections; the default is 700 or 2,000
_HOME_PATH = re.compile(rf"~(?:$|/|{re.escape(os.sep)})")
_INTERRUPT_EXIT_CODE = 130  # 128 + SIGINT, as in shells


class _Group(click.Group):
    """Prints the library's errors and warnings without tracebacks."""

    def main(self, *args: Any, **options: Any) -> Any:
        """Run without click's expansion on Windows, which treats "sex * age" as a file pattern."""
        options["windows_expand_args"] = False
        return super().main(*args, **options)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Expand the home directory, which Windows shells do not."""
        args = [str(Path(arg).expanduser()) if _HOME_PATH.match(arg) else arg for arg in args]
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        """List the commands in workflow order."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        """Run a command, and convert input errors and Ctrl-C to exit codes."""
        # Collecting garbage during imports and at exit takes a third of a short command's time.
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a name's characters
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: print_warning(message)
                return super().invoke(ctx)
        except KeyboardInterrupt as error:
            click.echo(_append_notes("\nInterrupted.", error), err=True)
            ctx.exit(_INTERRUPT_EXIT_CODE)
        except BrokenPipeError:  # click exits silently
            raise
        except OSError as error:
            message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
            raise click.ClickException(_append_notes(message, error)) from None
        except (ValueError, ImportError) as error:
            from skdsf.surface import ScanError

            error_type = (
                UnusableScansError if isinstance(error, ScanError) else click.ClickException
            )
            raise error_type(_append_notes(str(error), error)) from None
        except MemoryError as error:
            advice = "Out of memory. Try fewer --jobs or --curves."
            raise click.ClickException(_append_notes(advice, error)) from None


def _append_notes(message: str, error: BaseException) -> str:
    return " ".join([message, *getattr(error, "__notes__", [])])


@click.group(
    cls=_Group,
    commands=[demo, check, extract, analyze, evaluate, train, predict, *_INDIVIDUAL_COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog="Exit codes: 0 done, 1 bad input or output, 2 bad usage, 3 some scans cannot be used, "
    "130 interrupted.",
)
@click.version_option(__version__, prog_name="skdsf")
def main() -> None:
    """Study 3D face shape, from a directory of scans and a table of labels.

    \b
    Examples:
      skdsf demo
      skdsf check scans --out quality
      skdsf analyze scans --labels labels.csv --model "sex + age" --out shape
      skdsf evaluate scans --labels labels.csv --out study
      skdsf train scans --labels labels.csv --out model.skdsf
      skdsf predict model.skdsf new.ply
    """
