"""A control for every setting, made from the settings model."""

from typing import Any

from magicgui.widgets import CheckBox, ComboBox, LineEdit, SpinBox
from psygnal import Signal

from napari_fcm.core.errors import InputError
from napari_fcm.core.settings import AFTER_FIT, Settings, choices_of, group_of
from napari_fcm.widgets.shared.parts import fold, form, narrow

_FOLDS = {"method": "Method", "prepare": "Preparation", "solver": "Start and stop"}
_GIVEN = "given centres"


def _control(name: str) -> Any:
    field = Settings.model_fields[name]
    about: dict[str, Any] = {"name": name, "label": field.title, "tooltip": field.description}
    if choices := choices_of(name):
        return narrow(ComboBox(choices=(*choices, _GIVEN) if name == "init" else choices, **about))
    if field.annotation is bool:
        return CheckBox(**about)
    if field.annotation is int:
        limits = {
            key: getattr(rule, key)
            for rule in field.metadata
            for key in ("ge", "le")
            if hasattr(rule, key)
        }
        box = SpinBox(min=limits["ge"], max=limits.get("le", 2**31 - 1), **about)
        box.native.setKeyboardTracking(False)
        return box
    # Typed, since a spin box would round 1.0001 or 1e-6 away.
    typed = LineEdit(**about)
    typed.native.setPlaceholderText("automatic")
    return typed


def number(text: str, title: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{title} must be a number, such as 1.5, but is {text!r}.") from None


class SettingsForm:
    changed = Signal()
    refused = Signal(str)

    def __init__(self, without: tuple[str, ...] = ()) -> None:
        """Without a choice of method, the parameters of every method show."""
        self._all_methods = "method" in without
        names = [
            name
            for name in Settings.model_fields
            if group_of(name) != "classes" and name not in without
        ]
        self.controls = {name: _control(name) for name in names}
        self._centres = LineEdit(
            label="Centres",
            tooltip="One per class, with ; between classes and spaces between channels.",
        )
        self._settings, self._showing = Settings(), False
        self.folds = []
        for group, title in _FOLDS.items():
            members = [self.controls[name] for name in names if group_of(name) == group]
            if group == group_of("init"):
                members.insert(1, self._centres)
            self.folds.append(fold(title, form(*members)))
        for name, control in (*self.controls.items(), ("init", self._centres)):
            edited = (
                control.native.editingFinished if isinstance(control, LineEdit) else control.changed
            )
            edited.connect(lambda *_, name=name: self._edited(name))
        self.show(self._settings)

    def _applies(self, settings: Settings, name: str) -> bool:
        return settings.applies(name) or (self._all_methods and group_of(name) == "method")

    def _value(self, name: str) -> Any:
        control = self.controls[name]
        if control.value == _GIVEN:
            if not self._centres.value.strip():
                raise InputError("Type the centres, such as 40; 110; 150, or choose another start.")
            rows = self._centres.value.split(";")
            return tuple(tuple(number(text, "A centre") for text in row.split()) for row in rows)
        if isinstance(control, LineEdit):
            return number(control.value, control.label) if control.value.strip() else None
        return control.value

    @property
    def settings(self) -> Settings:
        """What the controls say now, text that is still being typed included."""
        values = {
            name: self._value(name) for name in self.controls if self._applies(self._settings, name)
        }
        return self._settings.replace(**values)

    @property
    def is_taught(self) -> bool:
        """Whether the settings hold what was taught on other images."""
        return bool(self._settings.model or self._settings.borders)

    def _edited(self, name: str) -> None:
        if self._showing:
            return
        self._centres.visible = self.controls["init"].value == _GIVEN
        try:
            settings = self._settings.replace(**{name: self._value(name)})
        except InputError as error:
            self.refused.emit(str(error))
        else:
            if settings != self._settings:
                self.show(settings)

    def show(self, settings: Settings) -> None:
        # What was done to one result's classes belongs to that result, not to the form.
        plain = settings.plain
        self._settings = settings.replace(**{name: getattr(plain, name) for name in AFTER_FIT})
        self._showing = True
        for name, control in self.controls.items():
            value = getattr(settings, name)
            if isinstance(value, tuple):
                self._centres.value = "; ".join(" ".join(map(repr, row)) for row in value)
                value = _GIVEN
            if isinstance(control, LineEdit):
                value = "" if value is None else repr(value).removesuffix(".0")
            control.value = value
            if group_of(name) != "main":
                control.visible = self._applies(settings, name)
        self._centres.visible = isinstance(settings.init, tuple)
        self.controls["n_classes"].enabled = settings.model is None
        self._showing = False
        self.changed.emit()
