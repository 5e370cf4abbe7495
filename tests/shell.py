"""The command, run in this process or as a user's own."""

import csv
import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from napari_fcm.cli import main

COMMAND = [sys.executable, "-c", "from napari_fcm.cli import main; main()"]


class Done(NamedTuple):
    code: int
    text: str


def run(*arguments):
    text = io.StringIO()
    with redirect_stdout(text), redirect_stderr(text):
        try:
            main(list(map(str, arguments)))
        except SystemExit as stop:
            return Done(stop.code or 0, text.getvalue())
    return Done(0, text.getvalue())


def table(folder, name="volumes.csv"):
    with (folder / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
