"""Previous and Next for a batch's results, beside the tools that correct them."""

from collections.abc import Callable

from napari_fcm.widgets.shared.parts import Text, column, row
from napari_fcm.widgets.shared.status import Status

_TOOLTIP = "Save your corrections, and move on."


class ReviewBar:
    def __init__(self, status: Status) -> None:
        self.text = Text()
        self._step: Callable[[int], object]
        buttons = row(
            status.button("Previous result", _TOOLTIP, lambda: self._step(-1)),
            status.button("Next result", _TOOLTIP, lambda: self._step(1)),
        )
        self.native = column(self.text, buttons)
        self.native.hide()

    def show(self, step: Callable[[int], object], *sentences: str) -> None:
        self._step = step
        self.text.say(" ".join(sentences))
        self.native.show()
