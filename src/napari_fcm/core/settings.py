"""Every setting, declared once. The form, the shell, saved files and the docs all read this."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from napari_fcm.core.errors import InputError
from napari_fcm.core.frozen import MAX_CLASSES, Colour, Frozen, Label, explain
from napari_fcm.core.lessons import Borders, Learned, Lesson
from napari_fcm.core.methods import METHODS
from napari_fcm.core.presets import PRESETS

_NAMED: dict[str, Mapping[str, Any]] = {"preset": PRESETS, "method": METHODS}
# Settings that speak of particular classes, and lose their meaning when the count changes.
_PER_CLASS = ("class_names", "class_colors", "start_quantiles", "balance", "merges", "borders")
_NUMBERING = ("preset", "n_classes", "order", "model")
# Settings that act on a finished fit, so that changing them needs no new one.
AFTER_FIT = ("balance", "merges", "cleanup", "class_names", "class_colors")


def _as_rows(centres: Any) -> Any:
    """Accept arrays, and a flat list of centres for an image with one channel."""
    if hasattr(centres, "tolist"):
        centres = centres.tolist()
    if isinstance(centres, list | tuple):
        return [row if hasattr(row, "__len__") else [row] for row in centres]
    return centres


def _as_switch(value: Any) -> Any:
    return ("on" if value else "off") if isinstance(value, bool) else value


Start = Literal["auto", "random", "kmeans", "evolution"]
CleanupAction = Literal["open", "close", "remove-islands", "fill-holes"]


def _setting(default: Any, group: str, title: str, text: str, **bounds: Any) -> Any:
    return Field(
        default, title=title, description=text, json_schema_extra={"group": group}, **bounds
    )


class Cleanup(Frozen):
    """One clean-up of the labels.

    `size` is a radius in voxels for opening and closing, and else the most voxels that an island
    or hole may have. With no `label`, every class is cleaned.
    """

    action: CleanupAction
    size: int = Field(1, ge=1)
    label: Label | None = None


class Settings(Frozen):
    """How to segment. Whatever is not given comes from the preset, then from the method."""

    preset: str = _setting("general", "main", "Preset", "The kind of image. It sets all the rest.")
    n_classes: int = _setting(
        3, "main", "Classes", "How many classes to find.", ge=2, le=MAX_CLASSES
    )

    method: str = _setting(
        "adaptive", "method", "Method", "adaptive tunes itself; the others are published formulas."
    )
    m: float = _setting(
        2.0, "method", "Fuzziness m", "Near 1 memberships are hard; higher is softer.", gt=1, le=50
    )
    alpha: float = _setting(
        3.8, "method", "Alpha", "How much the neighbours count against the voxel.", ge=0, le=1000
    )
    radius: int = _setting(
        1, "method", "Radius", "The window's radius in voxels: 1 is 3 × 3 (× 3).", ge=1, le=5
    )
    sigma: float | None = _setting(
        None, "method", "Sigma",
        "The kernel's width in the image's units. Unset, it is 0.6 of the image's range.", gt=0,
    )  # fmt: skip
    p: float = _setting(1.0, "method", "Own power p", "The voxel's own say.", ge=0, le=5)
    q: float = _setting(1.0, "method", "Window power q", "The window's say.", gt=0, le=5)
    smoothing: float = _setting(
        1.0, "method", "Smoothing",
        "Scales the smoothing chosen from the noise level; 0 turns it off.", ge=0, le=10,
    )  # fmt: skip
    teaching: Literal["looks", "borders"] = _setting(
        "looks", "method", "Examples teach",
        "looks: what each painted class looks like, in place of the method and the preparation. "
        "borders: only where the method's classes meet.",
    )  # fmt: skip
    mixed: bool = _setting(
        False, "method", "Mixed voxels",
        "Voxels on borders hold two classes, as in MRI and CT: take centres from the pure ones.",
    )  # fmt: skip
    bright_rim: bool = _setting(
        False, "method", "Bright rim",
        "The mask ends in a bright class that dark surroundings dim, like CSF on T2: undo that.",
    )  # fmt: skip
    bias: bool = _setting(
        False, "method", "Correct bias field", "Remove a smooth change of brightness first."
    )
    distance: Literal["euclidean", "mahalanobis"] = _setting(
        "euclidean", "method", "Distance",
        "mahalanobis (Gustafson-Kessel) fits elongated classes in several channels.",
    )  # fmt: skip

    init: Annotated[Start | tuple[tuple[float, ...], ...], BeforeValidator(_as_rows)] = _setting(
        "auto", "solver", "Start",
        "Where the centres start: auto, random, kmeans, evolution, or a list of centres.",
    )  # fmt: skip
    n_init: int = _setting(
        1, "solver", "Starts", "Keep the best of this many starts.", ge=1, le=1000
    )
    seed: int = _setting(0, "solver", "Seed", "Seeds the random starts.", ge=0)
    stop: Literal["memberships", "centers", "objective"] = _setting(
        "memberships", "solver", "Stop on",
        "What must change by less than the tolerance. Centres count as a share of the image's "
        "range, and the objective as a share of itself.",
    )  # fmt: skip
    tol: float = _setting(
        1e-4, "solver", "Tolerance", "The change that counts as converged.", ge=0, le=1
    )
    max_iter: int = _setting(
        300, "solver", "Most iterations", "Stop here even if not converged.", ge=1, le=100_000
    )
    order: Literal["rising", "falling", "csf-first"] = _setting(
        "rising", "solver", "Numbering",
        "Number the classes by their centre in the first channel. csf-first starts with the "
        "end that lies along the mask's edge, which in a brain is CSF.",
    )  # fmt: skip

    atlas: Annotated[Literal["off", "auto", "on"], BeforeValidator(_as_switch)] = _setting(
        "off", "prepare", "Brain atlas",
        "auto: use the anatomy of the human head where it fits. on: even where it fits poorly.",
    )  # fmt: skip
    auto_mask: Literal["none", "brain"] = _setting(
        "none", "prepare", "Without a mask",
        "brain: find the brain with the atlas, in a whole head or a stripped scan.",
    )  # fmt: skip
    color: Literal["rgb", "hsv", "lab", "lightness"] = _setting(
        "rgb", "prepare", "Colour space", "How to compare colours; rgb leaves channels as they are."
    )
    filter: Literal["none", "gaussian", "median", "bilateral"] = _setting(
        "none", "prepare", "Filter", "Smooth the image first. adaptive rarely needs it."
    )
    filter_size: float = _setting(
        1.0, "prepare", "Filter size", "The filter's sigma or radius, in voxels.", gt=0, le=5
    )
    equalize: bool = _setting(
        False, "prepare", "Equalise histogram", "Replace each value by its rank."
    )
    local_contrast: bool = _setting(
        False, "prepare", "Local contrast",
        "Subtract the background, and judge each bright object against its own brightness.",
    )  # fmt: skip
    edges: bool = _setting(False, "prepare", "Edge strength", "Add the gradient as a channel.")
    texture: Literal["none", "gabor", "cooccurrence"] = _setting(
        "none", "prepare", "Texture", "Add channels that tell smooth from rough or striped regions."
    )
    texture_size: int = _setting(
        6, "prepare", "Texture size",
        "Gabor's wavelength, or the co-occurrence window's radius, in voxels.", ge=2, le=32,
    )  # fmt: skip
    scale_channels: bool = _setting(
        False, "prepare", "Scale channels",
        "Give channels an equal say, whatever their units. Edges and texture always do this.",
    )  # fmt: skip

    start_quantiles: tuple[Annotated[float, Field(ge=0, le=1)], ...] = _setting(
        (), "classes", "Start quantiles",
        "With the auto start: the quantile of the first channel at which each class starts.",
    )  # fmt: skip
    balance: tuple[Annotated[float, Field(ge=-1e6, le=1e6)], ...] = _setting(
        (), "classes", "Balance",
        "Per class: above 0 it gains voxels, and 1 moves its border to the nearest other centre.",
    )  # fmt: skip
    merges: tuple[tuple[Label, Label], ...] = _setting(
        (), "classes", "Merges", "Pairs of labels: the first becomes the second."
    )
    cleanup: tuple[Cleanup, ...] = _setting(
        (), "classes", "Clean-up", "Steps applied to the labels in turn, before the fixes."
    )
    class_names: tuple[str, ...] = _setting((), "classes", "Names", "Names from label 1 up.")
    class_colors: tuple[Colour, ...] = _setting(
        (), "classes", "Colours", "Colours from label 1 up, as #rrggbb."
    )
    model: Learned | None = _setting(
        None, "classes", "Model", "What was learned on other images. It replaces the method."
    )
    borders: Borders | None = _setting(
        None, "classes", "Borders", "The centres and borders that were taught on another image."
    )

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        given = _spelled_plainly(given)
        preset = PRESETS.get(str(given.get("preset")), {})
        if given.get("n_classes", preset.get("n_classes")) != preset.get("n_classes"):
            preset = {name: value for name, value in preset.items() if name not in _PER_CLASS}
        method = METHODS.get(str(given.get("method", "adaptive")))
        return {
            **(method.defaults if method else {}),
            **preset,
            **_given_by(given.get("model")),
            **given,
        }

    @field_validator("preset", "method")
    @classmethod
    def _known(cls, name: str, about: Any) -> str:
        if name not in _NAMED[about.field_name]:
            raise ValueError(f"choose one of {', '.join(_NAMED[about.field_name])}")
        return name

    @model_validator(mode="after")
    def _one_per_class(self) -> Self:
        for name in ("init", "start_quantiles", "balance"):
            value = getattr(self, name)
            if (
                isinstance(value, tuple)
                and len(value) != self.n_classes
                and (value or name == "init")
            ):
                raise ValueError(f"{name} has {len(value)} entries for {self.n_classes} classes")
        if self.model and (highest := self.model.labels[-1]) > self.n_classes:
            raise ValueError(f"The model has {highest} classes, not {self.n_classes}")
        if self.borders and len(self.borders.centres) != self.n_classes:
            raise ValueError(f"borders does not have {self.n_classes} classes")
        if any(label > self.n_classes for pair in self.merges for label in pair):
            raise ValueError(f"merges names a label above the {self.n_classes} classes")
        return self

    @classmethod
    def of(cls, **given: Any) -> Settings:
        """Validate, and refuse in plain words. None stands for a setting that is not given."""
        given = {name: value for name, value in given.items() if value is not None}
        if isinstance(centres := _as_rows(given.get("init")), list):
            given.setdefault("n_classes", len(centres))
        try:
            return cls(**given)
        except ValidationError as error:
            raise InputError(explain(error)) from None

    def replace(self, **changes: Any) -> Settings:
        """A copy with changes. A new preset starts afresh; a new method brings its defaults."""
        changes = _spelled_plainly(changes)
        if changes.get("preset", self.preset) != self.preset:
            return self.of(**changes)
        is_new_model = changes.get("model") not in (None, self.model)
        if is_new_model:
            changes.setdefault("n_classes", _given_by(changes["model"]).get("n_classes"))
        fixed = {name: getattr(self, name) for name in ("preset", "method", "n_classes", "model")}
        inherited = self.of(**fixed)
        own = {name: value for name, value in self if value != getattr(inherited, name)}
        if changes.get("n_classes", self.n_classes) != self.n_classes:
            stale = (*_PER_CLASS, "cleanup", *(("init",) if isinstance(self.init, tuple) else ()))
            own = {name: value for name, value in own.items() if name not in stale}
        if is_new_model:  # Its classes are other ones.
            own = {name: value for name, value in own.items() if name not in _PER_CLASS}
        return self.of(**{**fixed, **own, **changes})

    def taught(self, lesson: Lesson | None) -> Settings:
        """These settings, with what examples taught under them, for images that have none."""
        if lesson is None or lesson.model is None:
            return self.replace(borders=lesson.borders) if lesson else self
        count = max(self.n_classes, lesson.model.labels[-1])
        return self.replace(
            model=lesson.model.named(self.class_names, self.class_colors),
            n_classes=count,
            class_names=None,
            class_colors=None,
            balance=self.balance and (*self.balance, *(0,) * count)[:count],
            merges=self.merges,
            cleanup=self.cleanup,
        )

    def overrides(self) -> dict[str, Any]:
        """The fewest keywords that give these settings."""
        needed = self.model_dump(mode="json")
        for name in reversed(list(needed)):
            fewer = {key: value for key, value in needed.items() if key != name}
            try:
                needed = fewer if self.of(**fewer) == self else needed
            except InputError:
                continue
        return needed

    @property
    def plain(self) -> Settings:
        """What the preset and any model give for this many classes."""
        return self.of(preset=self.preset, n_classes=self.n_classes, model=self.model)

    @property
    def fitted_labels(self) -> list[int]:
        """The fitted classes that no merge has given away."""
        gone = {source for source, _ in self.merges}
        return [label for label in range(1, self.n_classes + 1) if label not in gone]

    def numbers_like(self, other: Settings | None) -> bool:
        """Whether each label stands for the same class under both."""
        return other is not None and all(getattr(self, n) == getattr(other, n) for n in _NUMBERING)

    def uses(self, name: str) -> bool:
        """Whether a switch is on, and has any effect."""
        return bool(getattr(self, name)) and self.applies(name)

    def applies(self, name: str) -> bool:
        """Whether a setting has any effect, given the others."""
        if any(name in method.parameters for method in METHODS.values()):
            return name in METHODS[self.method].parameters
        return {
            "filter_size": self.filter != "none",
            "texture_size": self.texture != "none",
            "seed": self.init != "auto" or self.n_init > 1,
        }.get(name, True)


def group_of(name: str) -> str:
    extra = Settings.model_fields[name].json_schema_extra
    assert isinstance(extra, dict)
    return str(extra["group"])


def choices_of(name: str) -> tuple[str, ...]:
    """The words that a setting accepts; none if it is not a choice."""
    annotation = Start if name == "init" else Settings.model_fields[name].annotation
    return (
        get_args(annotation) if get_origin(annotation) is Literal else tuple(_NAMED.get(name, ()))
    )


def _given_by(model: Any) -> dict[str, Any]:
    """The settings that a model brings along."""
    if isinstance(model, str | Path):
        raise InputError("model is a path. Read the model first, with load_model")
    if not isinstance(model, Learned | Mapping):
        return {}
    model = Learned.model_validate(model)
    looks = {"class_names": model.class_names, "class_colors": model.class_colors}
    unused = {"atlas": "off", "bias": False, "local_contrast": False, "start_quantiles": ()}
    return {"n_classes": model.labels[-1], **looks, **unused}


def _spelled_plainly(given: Mapping[str, Any]) -> dict[str, Any]:
    """Papers write FLICM and CT, and users type them so."""
    return {
        name: value.strip().lower() if isinstance(value, str) else value
        for name, value in given.items()
    }
