"""Warnings and exit codes of the command line."""

import click


class UnusableScansError(click.ClickException):
    """Some scans cannot be used."""

    exit_code = 3


def print_warning(message: object) -> None:
    """Print a warning, even with --quiet."""
    click.echo(f"Warning: {message}", err=True)
