"""The offer to bring back corrections that were never saved."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

from napari_fcm.core.errors import InputError
from napari_fcm.core.types import as_job
from napari_fcm.io.saved import recovery
from napari_fcm.widgets.segment.controller import Controller
from napari_fcm.widgets.segment.filing import Filing
from napari_fcm.widgets.shared.parts import Text, column, row


class RecoveryOffer:
    def __init__(self, controller: Controller, filing: Filing) -> None:
        self._controller, self._filing = controller, filing
        button = controller.status.button
        self._searcher = controller.panel.new_worker()
        self.path: Path | None = None
        self._text = Text()
        self.restore = button(
            "Restore", "Bring back the corrections, and their settings.", self._restore
        )
        self.native = column(
            self._text,
            row(self.restore, button("Discard", "Delete them for good.", self._discard)),
        )
        self.native.hide()
        controller.sources.image_changed.connect(self.search)
        filing.restored.connect(self._searcher.cancel)  # It would find that copy again.

    def search(self) -> None:
        self._offer(None)
        self._searcher.cancel()
        try:
            image = self._controller.sources.source.first_channel()
        except InputError:
            return
        self._searcher.start(as_job(lambda: recovery.left_behind(image)), self._offer)

    def _offer(self, path: Path | None) -> None:
        self.path = None
        with suppress(FileNotFoundError):  # It has just been restored.
            if path is not None:
                when = datetime.fromtimestamp(path.stat().st_mtime).strftime("%d %b %Y, %H:%M")
                self._text.say(f"This image has unsaved corrections from {when}.", warning=True)
                self.path = path
        self.native.setVisible(self.path is not None)

    def _restore(self) -> None:
        assert self.path is not None
        self._filing.recover(self.path)
        self._offer(None)

    def _discard(self) -> None:
        assert self.path is not None
        self.path.unlink(missing_ok=True)
        self.search()
