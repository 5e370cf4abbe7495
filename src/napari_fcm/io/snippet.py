"""Work as a Python script."""

from pathlib import Path
from typing import Any

from napari_fcm.io.work import Work
from napari_fcm.pipeline.passes import key_of


def python_for(work: Work, marks_file: Path | None) -> str:
    """A script for the work's last pass. It reads any marks from the file that Save wrote."""
    step, scans = work.passes[-1], (work.scan, *work.extra_channels)
    inputs = step.framed(work.source.inputs())
    lines = ["import numpy as np", "import napari_fcm as fcm", ""]
    if all(scan.path for scan in scans):
        chosen = "" if work.layout.channels is None else f"[{list(work.layout.channels)}]"
        parts = [f"fcm.read({str(scan.path)!r}).inputs().channels" for scan in scans]
        parts[0] += chosen
        lines.append(
            f"image = {parts[0]}"
            if len(parts) == 1
            else f"image = np.concatenate([{', '.join(parts)}])"
        )
    else:
        lines.append(
            f"image = ...  # your array, with channels first: shape {inputs.channels.shape}"
        )
    if work.marks:
        unsaved = "" if marks_file else "  # press Save first, and give that file's path"
        lines.append(f"marks = np.load({str(marks_file or 'scan_marks.npz')!r}){unsaved}")
    key = ", ".join(
        ":" if at.start is None else f"{at.start}:{at.stop}" for at in key_of(step.only)
    )
    values: dict[str, Any] = {
        "channel_axis": 0,
        "spacing": inputs.spacing,
        **work.settings.overrides(),
    }
    if inputs.frame_axes and not step.only:
        values["frame_axes"] = tuple(axis + 1 for axis in inputs.frame_axes)
    arguments = [
        f"image[:, {key}]" if key else "image",
        *(f"{name}={value!r}" for name, value in values.items()),
        *(
            f"{name}=marks[{name!r}]" + f"[{key}]" * bool(key)
            for name in work.marks
            if not name.startswith("draft")
        ),
    ]
    return "\n".join(
        [*lines, "result = fcm.segment(", *(f"    {each}," for each in arguments), ")", ""]
    )
