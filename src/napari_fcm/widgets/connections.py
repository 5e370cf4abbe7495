"""Connections that can be undone together."""

from collections.abc import Callable
from typing import Any


class Connections:
    """Connections to napari's events, which outlive a panel unless they are undone."""

    def __init__(self) -> None:
        self._made: list[tuple[Any, Callable[..., object]]] = []

    def add(self, signal: Any, callback: Callable[..., object]) -> None:
        signal.connect(callback)
        self._made.append((signal, callback))

    def clear(self) -> None:
        while self._made:
            signal, callback = self._made.pop()
            signal.disconnect(callback)
