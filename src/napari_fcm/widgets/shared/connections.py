"""Connections that can be undone together."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any


class Connections(ExitStack):
    """Connections to napari's events, which outlive a panel unless `close` undoes them."""

    def add(self, signal: Any, callback: Callable[..., object], **options: Any) -> None:
        signal.connect(callback, **options)
        self.callback(signal.disconnect, callback)
