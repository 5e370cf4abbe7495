"""Files for tests, written by other libraries than ours."""

import nibabel as nib
import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

PATIENT = "Zzyzxonymous"


def blocks(shape=(9, 11, 13), seed=0):
    """Values of 100, 200 and 300 with no symmetry, so that any flip or swap shows."""
    coarse = np.random.default_rng(seed).integers(1, 4, [-(-size // 3) for size in shape])
    return (100 * np.kron(coarse, np.ones((3,) * len(shape))))[*map(slice, shape)].astype(np.int16)


def write_nifti(path, array, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = nib.Nifti1Image(array, np.eye(4) if affine is None else affine)
    image.set_qform(image.affine, "scanner")
    nib.save(image, path)
    return path


def write_dicom(folder, volume, *, positions=None, prefix="", tilt=0.0, **fields):
    """A CT series with shuffled names, one instance number, and another slope on each slice."""
    folder.mkdir(parents=True, exist_ok=True)
    shared = {
        name: generate_uid()
        for name in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    }
    down, normal = np.array([[0, np.cos(tilt), np.sin(tilt)], [0, -np.sin(tilt), np.cos(tilt)]])
    names = np.random.default_rng(0).permutation(len(volume))
    for index, plane in enumerate(volume):
        dataset, slope = pydicom.Dataset(), 1 + index % 2
        dataset.file_meta = pydicom.dataset.FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        stored = np.where(plane == -2000, plane, (plane + 1000) // slope).astype(np.int16)
        dataset.set_pixel_data(stored, "MONOCHROME2", 16)
        place = 2.5 * (index if positions is None else positions[index])
        about = {
            "SOPClassUID": CTImageStorage, "Modality": "CT", "PatientName": PATIENT,
            "PatientID": PATIENT, "InstanceNumber": 1, "PixelSpacing": [0.8, 0.6],
            "SliceThickness": 2.5, "RescaleSlope": slope, "RescaleIntercept": -1000,
            "ImageOrientationPatient": [1, 0, 0, *down.round(6)],
            "ImagePositionPatient": list((np.array([-5, 7, 30]) + place * normal).round(5)),
        }  # fmt: skip
        dataset.update({**about, **shared, **fields})
        dataset.save_as(folder / f"{prefix}I{names[index]}", enforce_file_format=True)
    return folder
