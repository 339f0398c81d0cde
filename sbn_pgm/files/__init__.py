"""Users' tables and saved networks."""

from sbn_pgm.files.tables import read_table

__all__ = ["read_table"]
