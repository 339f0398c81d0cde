"""Users' tables and saved networks."""

from sbn_pgm.files.networks import load, save
from sbn_pgm.files.tables import read_table
from sbn_pgm.files.writing import write_table

__all__ = ["load", "read_table", "save", "write_table"]
