"""The command `fastfeat`."""

import sys

from fastfeat.errors import MissingPackageError, naming_packages


def run() -> None:
    """Run a command, or say which package it lacks."""
    try:
        with naming_packages():
            from fastfeat.cli.main import main

            main(prog_name="fastfeat")
    except MissingPackageError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    run()
