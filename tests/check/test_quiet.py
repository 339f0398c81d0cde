"""A first check loads pgmpy and Pyro, whose imports warn unless the adapters make them."""

import subprocess
import sys

CHECK = "import sbn_pgm, sbn_adapters; sbn_adapters.cross_check(sbn_pgm.construct([0.3, 0.7]))"


def test_a_first_check_prints_no_warning():
    done = subprocess.run([sys.executable, "-c", CHECK], capture_output=True, text=True, check=True)
    assert not done.stderr
