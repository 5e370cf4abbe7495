"""DICOM series and multi-frame files, and DICOM-SEG, through highdicom."""

import logging
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
import pydicom
from pydicom.misc import is_dicom
from pydicom.pixels.processing import apply_modality_lut
from pydicom.sr.codedict import codes

from napari_fcm.core.classes import ClassTable
from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array
from napari_fcm.io.files import format_of
from napari_fcm.io.grid import RAS_TO_LPS, Grid
from napari_fcm.io.scan import Scan, check_claim, from_stored, require_room

# These libraries quote header fields, such as the patient's name, in warnings and in their log.
warnings.filterwarnings("ignore", module="highdicom|pydicom|napari_fcm.io.formats.dicom")
logging.getLogger("pydicom").propagate = False

_CONVERT = "Convert it with dcm2niix, and open the NIfTI file that you want."


def _datasets(path: Path) -> list[Any]:
    """The images of the one series at `path`. Messages quote no header field."""
    files = [path] if path.is_file() else sorted(each for each in path.rglob("*") if each.is_file())
    images = {}
    for file in filter(is_dicom, files):
        dataset = pydicom.dcmread(file, defer_size=1024)
        if "Rows" in dataset and dataset.get("Modality") != "SEG":
            plain = not dataset.file_meta.TransferSyntaxUID.is_compressed
            if plain and not dataset.file_meta.TransferSyntaxUID.is_deflated:
                shape = dataset.Rows, dataset.Columns, dataset.get("NumberOfFrames") or 1
                check_claim(shape, dataset.BitsAllocated // 8, file, compressed=False)
            images[dataset.get("SOPInstanceUID"), str(dataset.get("ImagePositionPatient"))] = (
                dataset
            )
    found = list(images.values())
    if not found:
        raise InputError("it holds no DICOM image. Choose an image file, or a DICOM folder.")
    kinds = {(each.get("SeriesInstanceUID"), str(each.get("EchoTime"))) for each in found}
    if len(kinds) > 1:
        raise InputError(f"it holds {len(kinds)} DICOM series or echoes. {_CONVERT}")
    require_room(sum(4 * d.Rows * d.Columns * int(d.get("NumberOfFrames") or 1) for d in found))
    return found


def _volume(datasets: list[Any], **transforms: Any) -> Any:
    try:
        if len(datasets) == 1:
            image = hd.Image.from_dataset(datasets[0], copy=False)
            return image.get_volume(dtype=np.float32, **transforms)
        return hd.get_volume_from_series(
            datasets, dtype=np.float32, orientation_tol=1e-3, **transforms
        )
    except (ValueError, RuntimeError) as error:
        if "plugins" in str(error):
            raise InputError(f"its compression cannot be decoded here. {_CONVERT}") from None
        raise InputError(
            "its slices do not form one regular volume: there are gaps, uneven spacing, repeated "
            f"positions or a gantry tilt. {_CONVERT}"
        ) from None


def _padding(datasets: list[Any]) -> Array | None:
    value = datasets[0].get("PixelPaddingValue")
    if value is None:
        return None
    bounds = np.array([value, datasets[0].get("PixelPaddingRangeLimit", value)])
    # Files often declare a signed value as unsigned.
    low, high = np.sort(bounds.astype(np.int16) if datasets[0].PixelRepresentation else bounds)
    off = dict.fromkeys(
        ("apply_real_world_transform", "apply_modality_transform", "apply_presentation_lut"), False
    )
    stored = _volume(datasets, **off).array
    return np.asarray((stored >= low) & (stored <= high))


def read(path: Path) -> Scan:
    datasets = _datasets(path)
    first = datasets[0]
    if hd.spatial.get_image_coordinate_system(first) != hd.CoordinateSystemNames.PATIENT:
        if len(datasets) > 1 or int(first.get("NumberOfFrames") or 1) > 1:
            raise InputError(f"its slices have no positions. {_CONVERT}")
        plane = apply_modality_lut(first.pixel_array, first)
        steps = tuple(map(float, first.get("PixelSpacing") or ()))
        grid = Grid(
            "YX", plane.shape[:2], steps or (1, 1), "mm" if steps else None, suffix=".nii.gz"
        )
        return from_stored(plane, "YXC"[: plane.ndim], grid, rgb=plane.ndim == 3)
    volume = _volume(datasets)
    array, lps = volume.array, volume.affine[:, [2, 1, 0, 3]]
    if (padding := _padding(datasets)) is not None:
        array = np.where(padding, np.float32(np.nan), array)
    if len(array) == 1 and first.get("SliceThickness"):
        lps[:, 2] *= float(first.SliceThickness) / np.linalg.norm(lps[:, 2])
    if np.linalg.det(lps) < 0:  # Other tools stack the slices along their normal.
        lps[:, 3] += (len(array) - 1) * lps[:, 2]
        array, lps[:, 2] = array[::-1], -lps[:, 2]
    grid = Grid.anatomical(array.shape[:3], RAS_TO_LPS @ lps, "mm", suffix=".nii.gz")
    return from_stored(array, "ZYXC"[: array.ndim], grid, rgb=array.ndim == 4)


def write_segmentation(path: Path, labels: Array, scan: Scan, classes: ClassTable) -> None:
    """Write DICOM-SEG. As the standard demands, it names the source's patient and study."""
    if scan.path is None or format_of(scan.path) != "dicom":
        raise InputError("DICOM-SEG needs a DICOM source.")
    sources, grid = _datasets(scan.path), scan.grid
    if grid.affine is None or not labels.any():
        raise InputError("DICOM-SEG needs labels, and a source whose slices have positions.")
    for source in sources:  # These must be present, but anonymisers remove them.
        for keyword in ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID",
                        "StudyDate", "StudyTime", "AccessionNumber"):  # fmt: skip
            source.setdefault(keyword, "")
    used = np.unique(labels[labels > 0])
    numbers = np.searchsorted(used, labels, "right")  # Segments must count from 1 without gaps.
    algorithm = hd.AlgorithmIdentificationSequence(
        "napari-fcm", codes.cid7162.AdaptiveFiltering, version("napari-fcm")
    )
    segments = [
        hd.seg.SegmentDescription(
            number,
            " ".join(classes.name(label).replace("\\", "/").split())[:64],
            codes.SCT.Tissue,
            codes.SCT.Tissue,
            "SEMIAUTOMATIC",
            algorithm,
            display_color=hd.color.CIELabColor.from_string(classes.color_of(label)),
        )
        for number, label in enumerate(used.tolist(), 1)
    ]
    volume = hd.Volume(
        grid.store(numbers).astype(np.min_scalar_type(len(used))),
        (RAS_TO_LPS @ grid.affine)[:, [2, 1, 0, 3]],
        "PATIENT",
        frame_of_reference_uid=sources[0].FrameOfReferenceUID,
    )
    hd.seg.Segmentation(
        sources, volume, "BINARY", segments, hd.UID(), 1000, hd.UID(), 1, "napari-fcm",
        "napari-fcm", version("napari-fcm"), "none", specific_character_set="ISO_IR 192",
    ).save_as(path)  # fmt: skip
