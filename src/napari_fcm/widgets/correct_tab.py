"""The Correct tab: classes, balance, brushes, teaching and clean-up."""

from magicgui.widgets import ComboBox, SpinBox
from superqt.utils import signals_blocked

from napari_fcm.core import borders
from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import Cleanup
from napari_fcm.viewer import tools
from napari_fcm.viewer.outputs import FIXES
from napari_fcm.widgets.brushes import Brushes
from napari_fcm.widgets.classes import ClassList
from napari_fcm.widgets.controller import Controller
from napari_fcm.widgets.parts import checkbox, chooser, fold, form, offer, row, scrolling
from napari_fcm.widgets.plots import Histogram
from napari_fcm.widgets.previewing import Previewer
from napari_fcm.widgets.source_form import VOLUME

# Each action's name for the user, and its usual size.
_CLEANUPS = {
    "remove-islands": ("Remove islands", 20),
    "fill-holes": ("Fill holes", 20),
    "open": ("Opening", 1),
    "close": ("Closing", 1),
}


class CorrectTab:
    def __init__(self, controller: Controller, previewer: Previewer) -> None:
        self._controller, self._previewer = controller, previewer
        self._balance: tuple[float, ...] | None = None
        guarded, button = controller.status.guarded, controller.status.button
        self.brushes = Brushes(controller, previewer)
        self.classes = ClassList(controller, self._drag_balance, guarded(self._commit_balance))
        self.histogram = Histogram(guarded(self._drag_border), guarded(self._commit_balance))
        self.classes.picked.connect(self.brushes.pick)
        self.brushes.label_changed.connect(self.classes.select)
        self.show_fixes = checkbox(
            "Show fixes", "Show the pinned voxels as a layer.", guarded(self._show_fixes)
        )
        self.merge_target = chooser("into", "The class that the chosen one joins.")
        self.cleanup = ComboBox(
            label="Action",
            choices=[(name, action) for action, (name, _) in _CLEANUPS.items()],
            tooltip="Clean-ups are repeated on every run, and never change a fix.",
        )
        self.cleanup_size = SpinBox(
            label="Size",
            min=1,
            max=10**7,
            value=20,
            tooltip="The largest island or hole in voxels, or the radius of an opening or closing.",
        )
        self.cleanup.changed.connect(
            lambda action: setattr(self.cleanup_size, "value", _CLEANUPS[action][1])
        )
        self.native = scrolling(
            self.classes.native,
            *self.brushes.widgets,
            row(
                button(
                    "Learn from examples",
                    "Segment again, following the painted examples.",
                    self.learn,
                ),
                button(
                    "Learn from this slice",
                    "Take this corrected slice as the example for all others.",
                    self.learn_slice,
                ),
            ),
            self.histogram,
            row(
                self.show_fixes,
                button(
                    "Clear fixes",
                    "Unpin every voxel. Ctrl+Z brings them back.",
                    lambda: controller.document.clear_fixes(),
                ),
            ),
            fold(
                "Add or merge classes",
                button(
                    "Add a hand-drawn class",
                    "A class, such as a lesion, that only you paint.",
                    self.add_class,
                ),
                row(
                    button("Merge chosen class into", "Join two classes.", self.merge),
                    self.merge_target,
                ),
            ),
            fold(
                "Clean up",
                form(self.cleanup, self.cleanup_size),
                row(
                    button(
                        "Chosen class",
                        "Clean up the class chosen in the list.",
                        lambda: self.clean(self.brushes.label),
                    ),
                    button("All classes", "Clean up every class.", lambda: self.clean(None)),
                ),
            ),
            button(
                "Reset balance, merges and clean-ups",
                "Your fixes and examples stay.",
                lambda: controller.revise(balance=(), merges=(), cleanup=()),
            ),
        )
        controller.abandoned.connect(self.histogram.clear)
        controller.abandoned.connect(self._show)
        controller.changed.connect(self._show)

    def _show(self) -> None:
        self.classes.show()
        if (document := self._controller.shown) is None:
            self.histogram.clear()
            return
        run = document.current
        self.classes.select(self.brushes.label)
        self.histogram.show(run.segmenter.model, run.settings)
        offer(self.merge_target, [(run.settings.name(label), label) for label in document.classes])
        with signals_blocked(self.show_fixes.native):
            self.show_fixes.value = document.outputs.get(FIXES) is not None

    def _show_fixes(self, shown: bool) -> None:
        tools.show_fixes(self._controller.document, shown)

    def _drag_border(self, index: int, value: float) -> None:
        fit = self._controller.document.current.segmenter.with_settings(
            self._controller.latest.settings
        )
        self._drag_balance(borders.balance_for(fit.model, index, value))

    def _drag_balance(self, balance: tuple[float, ...]) -> None:
        self._balance = balance
        self._previewer.balance(balance)

    def _commit_balance(self) -> None:
        balance, self._balance = self._balance, None
        if balance is not None:
            try:
                self._controller.revise(balance=balance)
            except InputError:
                self._previewer.end_drag()
                raise

    def learn(self) -> None:
        if tools.examples_of(self._controller.document) is None:
            raise InputError(
                "There are no examples yet. Press Examples, choose a class, and paint."
            )
        # The examples place the borders; an earlier balance would move them a second time.
        self._controller.segment(balance=())

    def learn_slice(self) -> None:
        controller = self._controller
        lesson = tools.lesson_in_view(controller.document, controller.viewer.dims)
        controller.sources.scope.value = VOLUME
        controller.segment(lesson, balance=())

    def add_class(self) -> None:
        self.brushes.pick(tools.add_class(self._controller.document))

    def merge(self) -> None:
        pair = self.brushes.label, self.merge_target.native.currentData()
        if not tools.merge_drawn(self._controller.document, *pair):
            self._controller.revise(merges=(*self._controller.latest.settings.merges, pair))
        self.brushes.pick(pair[1])

    def clean(self, label: int | None) -> None:
        settings = self._controller.latest.settings
        if label is not None and not 1 <= label <= settings.n_classes:
            raise InputError("Clean-ups never change what you painted. Choose a fitted class.")
        step = Cleanup(action=self.cleanup.value, size=self.cleanup_size.value, label=label)
        self._controller.revise(cleanup=(*settings.cleanup, step))
