import json

import pytest

import sbn_pgm as sbn
from sbn_pgm.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with miners.csv and miners.sbn, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    miners = sbn.datasets.coal_miners()
    target = sbn.read_table(miners, ["Age"], ["Breathless", "Wheeze"], weight="Freq")
    miners.to_csv("miners.csv", index=False)
    sbn.save(sbn.construct(target, j=0), "miners.sbn")

    def run(line, *more, status=0):
        assert main([*line.split(), *more]) == status
        out, run.err = capsys.readouterr()
        return json.loads(out) if "--json" in line and out else out

    return run
