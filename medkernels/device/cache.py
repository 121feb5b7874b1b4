"""Compiled kernels on disk."""

import contextlib
import hashlib
import logging
import os
import uuid
from collections.abc import Callable
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    """MEDKERNELS_CACHE, or else the user's cache folder."""
    import platformdirs

    return Path(os.environ.get("MEDKERNELS_CACHE") or platformdirs.user_cache_dir("medkernels", appauthor=False))


def stored(name: str, key: str) -> bytes | None:
    """What was built for this key before, if it is still whole."""
    with contextlib.suppress(OSError):
        content = _path(name, key).read_bytes()
        if hashlib.sha256(content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
            return content[_DIGEST_BYTES:]
    return None


def cached(name: str, key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returned for this key before, or returns now.

    Each file starts with its own checksum and appears by a rename, so a damaged file is rebuilt, and processes
    that compile at once need no lock.
    """
    if (binary := stored(name, key)) is not None:
        return binary
    path, binary = _path(name, key), build()
    partial = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(hashlib.sha256(binary).digest() + binary)
        partial.replace(path)
    except OSError as error:
        logging.getLogger("medkernels").warning(
            "%s will be compiled again next time, since %s cannot be written (%s); set MEDKERNELS_CACHE",
            name,
            path.parent,
            error.strerror,
        )
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    return binary


def _path(name: str, key: str) -> Path:
    return folder() / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.bin"
