"""Turns ITK's failures into one line."""

import contextlib
import locale
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator

from medkernels.errors import InputError, raise_if_out_of_memory

_STANDARD_ERROR = 2
_DAMAGE = (
    r"TIFFReadDirectory: Failed|M_ReadElements|Uncompress failed|fread got only|expected \d+ bytes but|data read error"
)
standard_error = threading.RLock()
"""Held while the process's standard error leads to a file. Whoever prints to it from another thread takes it too."""


@contextlib.contextmanager
def itk_errors(explain: Callable[[str], Exception]) -> Iterator[None]:
    """Raise `explain(cause)` for a failure inside.

    ITK's codecs print the real cause to the process's standard error, and some then carry on as if all were well,
    so that is read too.
    """
    import tempfile

    with standard_error, _utf8_names(), tempfile.TemporaryFile() as capture:
        original = os.dup(_STANDARD_ERROR)
        os.dup2(capture.fileno(), _STANDARD_ERROR)
        thrown = ""
        try:
            yield
        except RuntimeError as error:
            thrown = str(error)
        finally:
            os.dup2(original, _STANDARD_ERROR)
            os.close(original)
        capture.seek(0)
        printed = capture.read().decode(errors="replace")
    is_damaged = re.search(_DAMAGE, thrown + printed)
    if thrown or is_damaged:
        raise_if_out_of_memory(thrown + printed)
    if is_damaged:
        raise explain("it is cut short or damaged")
    if "Only using the first transform" in printed:
        raise InputError("it lists several transforms, but not as one composite: load it in Slicer, and save it as .h5")
    if "Unable to determine ImageIO reader" in thrown:
        raise explain("it is not in a known image format: convert it to NRRD or NIfTI")
    if thrown:
        raise explain(re.sub(r"^.*(\(0x\w+\):|ERROR:|\[nrrd\] \w+:)\s*", "", thrown.strip().splitlines()[-1]))


@contextlib.contextmanager
def _utf8_names() -> Iterator[None]:
    """ITK gets file names as UTF-8, which Windows would read in its own code page, and so take for other names."""
    before = locale.setlocale(locale.LC_CTYPE)
    locale.setlocale(locale.LC_CTYPE, ".UTF-8" if sys.platform == "win32" else None)
    try:
        yield
    finally:
        locale.setlocale(locale.LC_CTYPE, before)
