import dataclasses

import pytest

from medkernels.cli import main


@dataclasses.dataclass
class Finished:
    status: int
    out: str
    err: str

    def refused(self, cause):
        """Bad input exits 2 with one line that names the cause."""
        assert (self.status, self.out) == (2, "")
        [line] = self.err.splitlines()
        return cause in line


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Runs `medkernels` in `tmp_path`, with a line split at spaces and then further arguments."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        capfd.readouterr()
        return Finished(main([*line.split(), *map(str, more)]), *capfd.readouterr())

    return run
