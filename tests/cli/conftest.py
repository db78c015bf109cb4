import json
from typing import NamedTuple

import pytest

from simaccel.cli import invoke


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def simaccel(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder. The first argument is split at spaces."""
    monkeypatch.chdir(tmp_path)

    def call(line, *more):
        status = invoke([*line.split(), *map(str, more)])
        return Outcome(status, *capsys.readouterr())

    return call
