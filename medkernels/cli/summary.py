"""A batch's summary, which a later run resumes from."""

import contextlib
import errno
import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from medkernels.cli import console
from medkernels.io.tables import read_table, write_table
from medkernels.parameters import specs

FIGURES = ("metric_before", "metric_after", "largest_displacement_mm", "smallest_jacobian", "overlap", "seconds")
COLUMNS = (
    *("line", "fixed", "moving", "transform", "status", "message"),
    *(*FIGURES, "device", "fingerprint", "output_fingerprint"),
    *("landmark_error_before_mm", "landmark_error_after_mm", "dice_before", "dice_after", "picture"),
)
_SPARES = ("-new", *(f"-new-{number}" for number in range(2, 10)))
_FIRST_PARAMETERS = (
    *("model", "metric", "start", "prealign", "local_search", "grid_spacing", "grid_voxels", "smoothness"),
    *("prevent_folding", "levels", "skip_levels", "iterations", "tolerance", "optimizer", "bins", "local_contrast"),
    *("denoise", "window_radius", "interpolation"),
)


class Settings:
    """Parameters in a `digest`. They read as the first release's did, and later fields count only once changed."""

    def __init__(self, parameters: Any) -> None:
        changed = (name for name, spec in specs(parameters) if getattr(parameters, name) != spec.default)
        names = [*_FIRST_PARAMETERS, *sorted(set(changed) - set(_FIRST_PARAMETERS))]
        self._fields = ", ".join(f"{name}={getattr(parameters, name)!r}" for name in names)

    def __repr__(self) -> str:
        return f"RegistrationParameters({self._fields})"


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]


def stamps(files: Iterable[Path]) -> list[tuple[int, int]]:
    """What changes when a file does."""
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]


class Summary:
    """Excel locks a file that it shows. Meanwhile the rows go to the first of `paths` that is free: `current`."""

    def __init__(self, table: Path) -> None:
        self.paths = [table.with_name(f"{table.stem}-summary{spare}.csv") for spare in ("", *_SPARES)]
        self.current = self.paths[0]
        newest = max(filter(Path.exists, self.paths[::-1]), key=lambda path: path.stat().st_mtime_ns, default=None)
        rows = [cells for _, cells in read_table(newest, ("status", "fingerprint"))] if newest else []
        self._finished = {row.get("fingerprint"): row for row in rows if row.get("status") in ("done", "doubtful")}
        self._written_ns = newest.stat().st_mtime_ns if newest else 0

    def finished(self, fingerprint: str, outputs: list[Path]) -> dict[str, str] | None:
        """The row of a pair that an earlier run completed, if its outputs are still as that run left them."""
        row, found = self._finished.get(fingerprint), stamps(outputs)
        if row is None or "output_fingerprint" in row:
            return row if row and row["output_fingerprint"] == digest(found) else None
        # The first release kept no record of the outputs, but wrote its summary after them.
        intact = all(size and time_ns <= self._written_ns for size, time_ns in found)
        return {**row, "output_fingerprint": digest(found)} if intact else None

    def write(self, rows: Iterable[Mapping[str, object]]) -> None:
        cells = [[row.get(column, "") for column in COLUMNS] for row in rows]
        for path in self.paths:
            with contextlib.suppress(PermissionError):
                write_table(path, COLUMNS, cells)
                break
        else:
            raise OSError(errno.EACCES, f"{self.paths[0].name} and its spares are locked: close them, and run again")
        if path not in (self.current, self.paths[0]):
            console.warn([f"{self.current.name} is open in another program: until it is closed, see {path.name}"])
        self.current = path
        for spare in set(self.paths[1:]) - {path}:
            with contextlib.suppress(PermissionError):
                spare.unlink(missing_ok=True)
