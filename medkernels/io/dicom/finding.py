"""Knows DICOM files by their first bytes. Every input is asked about, so this does without pydicom."""

import re
from pathlib import Path

from medkernels.io.paths import visible_files

# Without a preamble, a file opens with one of the first elements of group 2 or 8.
_BARE_START = re.compile(rb"[\x02\x08]\0[\0-\x18]\0|\0\x08\0[\0-\x18]")


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(132)
    is_bare = _BARE_START.match(start) is not None and path.suffix.lower() not in (".raw", ".img")
    return path.suffix.lower() in (".dcm", ".ima") or start[128:] == b"DICM" or is_bare


def files_below(folder: Path) -> list[Path]:
    """The DICOM files in a folder or, if it has none, in its subfolders."""
    files = [file for file in visible_files(folder) if file.name.upper() != "DICOMDIR" and is_dicom(file)]
    subfolders = (path for path in sorted(folder.iterdir()) if path.is_dir() and not path.is_symlink())
    return files or [file for subfolder in subfolders for file in files_below(subfolder)]
