"""Reads a batch's table into pairs, and checks it before any work."""

import contextlib
import dataclasses
import difflib
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from medkernels.cli import console
from medkernels.cli.roles import CHECKS, INPUTS, OUTPUTS, PAIRED, SOURCES, having, input_files, role, sides
from medkernels.cli.summary import Settings, Summary, digest, stamps
from medkernels.errors import InputError
from medkernels.io.outputs import identity
from medkernels.io.paths import short_name
from medkernels.io.tables import read_table
from medkernels.io.volumes import split_choice
from medkernels.registration import RegistrationParameters

_KNOWN = (*SOURCES, *OUTPUTS)


@dataclasses.dataclass(frozen=True)
class Pair:
    """One row, with absolute paths. `fingerprint` changes with its paths, its input files and the parameters."""

    line: int
    files: dict[str, str]
    fingerprint: str
    outside: float | None


def read_pairs(table: Path, parameters: RegistrationParameters, outside: float | None, draws: bool) -> list[Pair]:
    rows, pairs = read_table(table, ("fixed", "moving")), []
    if not rows:
        raise InputError(f"{table} lists no pairs")
    _check_columns(table, {name for _, cells in rows for name in cells if role(name) not in _KNOWN})
    settings = [Settings(parameters), *[outside] * (outside is not None)]
    unnamed: Counter[str] = Counter()
    for line, cells in rows:
        stem = _stem(cells)
        if "transform" not in cells:
            unnamed[stem] += 1  # a pair may come again, to carry other files across
            again = f"-{unnamed[stem]}" * (unnamed[stem] > 1)
            cells["transform"] = f"{table.stem}-transforms/{stem}{again}.h5"
        if draws:  # rows that differ only in their outputs differ in their transform's name
            cells.setdefault("picture", f"{table.stem}-pictures/{stem}-{digest(cells['transform'])[:4]}.png")
        files = {name: str(table.parent / Path(cells[name]).expanduser()) for name in having(cells, _KNOWN)}
        inputs = []
        with contextlib.suppress(InputError, OSError):  # it fails with its cause when its turn comes
            inputs = stamps(input_files(files))
        fingerprint = digest([[cells[name] for name in files], list(files), inputs, *settings])
        pairs.append(Pair(line, files, fingerprint, outside))
    return pairs


def _check_columns(table: Path, others: Collection[str]) -> None:
    """Other columns are the user's own, unless they look like a slip for one of ours."""
    for name in sorted(others):
        if role(name) in PAIRED:
            advice = f"give two, {' and '.join(sides(name))}"
            if name in CHECKS:
                raise InputError(f"{table} has a column {name!r}: {advice}")
            console.warn([f"the column {name!r} of {table.name} is ignored: to steer by it, {advice}"])  # or a note
        elif meant := difflib.get_close_matches(name, _KNOWN, cutoff=0.85):
            raise InputError(f"{table} has a column {name!r}: did you mean {meant[0].replace('channel', 'channel_1')}?")


def _stem(cells: dict[str, str]) -> str:
    """For outputs that the row does not name. It differs with whatever steers, and stays as first released without."""
    later = [(name, cells[name]) for name in having(cells, SOURCES) if name not in INPUTS and "check_" not in name]
    names = [short_name(cells.get(side, "")) for side in ("fixed", "moving")]
    return "-".join([*names, digest([*map(cells.get, INPUTS), *later])[:8]])


def check_clashes(pairs: list[Pair], table: Path, summary: Summary, page: Path | None) -> None:
    owners = {
        identity(table): "the table itself",
        **dict.fromkeys(map(identity, summary.paths), "the summary"),
    }
    for pair in pairs:
        for name in having(pair.files, SOURCES):
            owners[identity(split_choice(pair.files[name])[0])] = f"an input of line {pair.line}"
    if page and (owner := owners.setdefault(identity(page), "the page")) != "the page":
        raise InputError(f"the page would overwrite {page}, {owner}")
    for pair in pairs:
        for path in (Path(pair.files[name]) for name in having(pair.files, OUTPUTS)):
            if identity(path) in owners:
                raise InputError(f"line {pair.line} of {table} would overwrite {path}, {owners[identity(path)]}")
            owners[identity(path)] = f"an output of line {pair.line}"
