"""Undo and redo."""

from collections import deque

from napari_fcm.editing.state import State

STEPS = 100
_RESULTS_IN_MEMORY = 3


class History:
    """States share what they have in common, so a step costs what it changed."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._past: deque[State] = deque(maxlen=STEPS)
        self._future: list[State] = []
        self._recent = [state.labels.base]

    def _go_to(self, state: State) -> None:
        self.state, base = state, state.labels.base
        self._recent = [*(each for each in self._recent if each is not base), base]
        while len(self._recent) > _RESULTS_IN_MEMORY:
            self._recent.pop(0).release()

    def do(self, state: State) -> None:
        """A step. What the user has not touched before a first run is not worth going back to."""
        first_run = self.state.labels.base.is_blank and not state.labels.base.is_blank
        if self.state.by_hand or not first_run:
            self._past.append(self.state)
        self._future.clear()
        self._go_to(state)

    def amend(self, state: State) -> None:
        """A change that is no step of its own."""
        self._go_to(state)

    def undo(self) -> None:
        if self._past:
            self._future.append(self.state)
            self._go_to(self._past.pop())

    def redo(self) -> None:
        if self._future:
            self._past.append(self.state)
            self._go_to(self._future.pop())
