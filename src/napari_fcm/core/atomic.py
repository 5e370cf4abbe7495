"""Writes that either happen whole or leave the old files alone."""

import os
import platform
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from napari_fcm.core.errors import InputError

# Several computers may write to one folder, and each can judge only its own processes.
_OWN_PREFIX = f".napari-fcm-{zlib.crc32(platform.node().encode()):x}-"
_SET_ASIDE = ".old"


def is_input(target: Path, inputs: Iterable[Path]) -> bool:
    return target.exists() and any(
        source.exists()
        and (target.samefile(source) or target.resolve() in source.resolve().parents)
        for source in inputs
    )


def check_not_input(target: Path, inputs: Iterable[Path]) -> None:
    if is_input(target, inputs):
        raise InputError(f"{target.name} is an input, and is never replaced. Save elsewhere.")


def scratch_in(folder: Path) -> Path:
    """A hidden folder that `clear_abandoned` removes once this process is gone."""
    folder.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{_OWN_PREFIX}{os.getpid()}-", dir=folder)).resolve()


@contextmanager
def staged(folder: Path, inputs: Iterable[Path] = ()) -> Iterator[Callable[[str], Path]]:
    """Give a hidden place for each named file. On success they move into `folder`, in order."""
    protected, names, staging = list(inputs), [], scratch_in(folder)

    def place(name: str) -> Path:
        check_not_input(folder / name, protected)
        names.append(name)
        return staging / name

    try:
        yield place
        for name in names:
            if (staging / name).is_file():
                with (staging / name).open("rb+") as file:
                    os.fsync(file.fileno())
        for name in names:
            if (staging / name).is_dir() and (folder / name).exists():
                (folder / name).rename(staging / (name + _SET_ASIDE))
            (staging / name).replace(folder / name)
    finally:
        _put_back(staging, folder)  # If that fails too, `clear_abandoned` does it later.
        shutil.rmtree(staging, ignore_errors=True)


def _put_back(staging: Path, folder: Path) -> None:
    """Restore each folder that was set aside for a new one which never arrived."""
    for old in staging.glob("*" + _SET_ASIDE):
        if not (folder / old.stem).exists():
            old.rename(folder / old.stem)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def clear_abandoned(folder: Path) -> None:
    """Remove what killed processes staged, and put back any folder that they had set aside."""
    for staging in folder.glob(_OWN_PREFIX + "*"):
        if not psutil.pid_exists(int(staging.name.removeprefix(_OWN_PREFIX).split("-")[0])):
            _put_back(staging, folder)
            remove(staging)


def write_text(path: Path, text: str) -> None:
    with staged(path.parent) as place:
        place(path.name).write_bytes(text.encode(errors="backslashreplace"))
