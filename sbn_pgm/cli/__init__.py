"""The command `sbn-pgm`."""

from sbn_pgm.cli.app import main

__all__ = ["main"]
