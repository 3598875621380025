"""Files that are whole or absent, and locks that say when a file system has none."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

# 524 is the kernel's own ENOTSUPP, which Lustre and Cray's DVS let through.
NO_LOCKS = errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524
READ_ONLY = errno.EACCES, errno.EPERM, errno.EROFS


@contextmanager
def draft_of(target: Path, content: bytes) -> Iterator[Path]:
    """A hidden file beside ``target``, wholly on the disk. It is removed unless renamed."""
    target.parent.mkdir(exist_ok=True)
    draft = target.with_name(f".{target.stem[:150]}.{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def write_whole(target: Path, content: bytes) -> None:
    with draft_of(target, content) as draft:
        draft.replace(target)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    lock = FileLock(path)
    try:
        lock.acquire()
    except (OSError, NotImplementedError) as error:
        if getattr(error, "errno", errno.ENOSYS) not in NO_LOCKS:
            raise
        raise ValueError(
            f"the file system of {path.parent} has no flock, which a store needs. Choose an --out "
            "on another one, such as a scratch or local disk, and copy the store afterwards"
        ) from None
    try:
        yield
    finally:
        lock.release()
