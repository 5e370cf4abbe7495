"""Work as a Python script."""

from typing import Any

from napari_fcm.analysis.volumes import MILLIMETRES
from napari_fcm.io.saved.marks import edits_of, masks_of
from napari_fcm.io.saved.work import Work
from napari_fcm.pipeline.recipe import key_of

_SAVE_FIRST = "  # press Save first, and give that file's path"


def python_for(work: Work) -> str:
    """A script for the work's last pass. It reads any marks from the file that Save wrote."""
    scan, state, home = work.scan, work.state, work.home
    base, unsaved = state.labels.base, "" if home else _SAVE_FIRST
    if base.recipe is None or base.is_lazy:
        saved = str(home.record_path if home else "scan_settings.json")
        return f"import napari_fcm as fcm\n\nwork = fcm.open_segmentation({saved!r}){unsaved}\n"
    step, scans = base.recipe.passes[-1], (scan, *scan.extras)
    inputs = step.framed(scan.inputs())
    lines = ["import numpy as np", "import napari_fcm as fcm", ""]
    if all(each.path for each in scans):
        parts = [f"fcm.read({str(each.path)!r}).inputs().channels" for each in scans]
        parts[0] += "" if scan.choices.channels is None else f"[{list(scan.choices.channels)}]"
        lines.append(
            f"image = {parts[0]}"
            if len(parts) == 1
            else f"image = np.concatenate([{', '.join(parts)}])"
        )
    else:
        lines.append(
            f"image = ...  # your array, with channels first: shape {inputs.channels.shape}"
        )
    stored = {
        name.removesuffix("_at") for name in (*edits_of(state, dense=False), *masks_of(state))
    }
    if marks := [name for name in ("mask", "examples", "fixes") if name in stored]:
        lines.append(
            f"marks = np.load({str(home.marks_path if home else 'scan_marks.npz')!r}){unsaved}"
        )
    key = ", ".join(
        ":" if at.start is None else f"{at.start}:{at.stop}" for at in key_of(step.only)
    )
    spacing, model = inputs.spacing, step.settings.model
    if model and model.unit and inputs.unit:  # A bare spacing is taken to be in the model's unit.
        spacing = tuple(
            each * MILLIMETRES[inputs.unit] / MILLIMETRES[model.unit] for each in spacing
        )
    values: dict[str, Any] = {
        "channel_axis": 0,
        **({"spacing": spacing} if inputs.sized else {}),
        **({"n_classes": step.settings.n_classes} if base.learned else {}),
        **state.labels.classes.written_into(step.settings).overrides(),
    }
    # What was taught is too long to spell out, so it comes from the settings file.
    taught = [name for name in ("model", "borders") if values.pop(name, None)]
    if taught:
        saved = str(home.record_path if home else "scan_settings.json")
        lines.insert(0, "import json")
        lines.append(f"saved = json.load(open({saved!r}))['settings']{unsaved}")
    if inputs.frame_axes and not step.only:
        values["frame_axes"] = tuple(axis + 1 for axis in inputs.frame_axes)
    arguments = [
        f"image[:, {key}]" if key else "image",
        *(f"{name}={value!r}" for name, value in values.items()),
        *(f"{name}=saved[{name!r}]" for name in taught),
        *(f"{name}=marks[{name!r}]" + f"[{key}]" * bool(key) for name in marks),
    ]
    return "\n".join(
        [*lines, "result = fcm.segment(", *(f"    {each}," for each in arguments), ")", ""]
    )
