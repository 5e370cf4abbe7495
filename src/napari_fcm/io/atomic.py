"""Writes that either happen whole or leave the old files alone."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_fcm.core.errors import InputError

STAGING_PREFIX = ".napari-fcm-"


def check_not_input(target: Path, inputs: Iterable[Path]) -> None:
    for source in inputs if target.exists() else ():
        if source.exists() and (
            target.samefile(source) or target.resolve() in source.resolve().parents
        ):
            raise InputError(f"{target.name} is an input, and is never replaced. Save elsewhere.")


@contextmanager
def staged(folder: Path, inputs: Iterable[Path] = ()) -> Iterator[Callable[[str], Path]]:
    """Give a hidden place for each named file. On success they move into `folder`, in order."""
    folder.mkdir(parents=True, exist_ok=True)
    protected, names = list(inputs), []
    staging = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=folder)).resolve()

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
                (folder / name).rename(staging / f"{name}.old")
            (staging / name).replace(folder / name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with staged(path.parent) as place:
        place(path.name).write_bytes(text.encode(errors="backslashreplace"))
