"""`python -m sbn_pgm` is the command `sbn-pgm`."""

from sbn_pgm.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
