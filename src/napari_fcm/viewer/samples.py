"""The entries of napari's Open Sample menu."""

from napari_fcm.io import samples
from napari_fcm.viewer.origin import PRESET
from napari_fcm.viewer.reader import LayerData, layer_data


def head_sample() -> list[LayerData]:
    scans = zip(samples.head_scans(), ("Head", "Head truth"), strict=True)
    image, truth = (layer_data(scan, name)[0] for scan, name in scans)
    truth[1]["visible"] = False
    image[1]["metadata"][PRESET] = "brain"
    return [truth, image]


def patches_sample() -> list[LayerData]:
    return layer_data(samples.patches_scan(), "Noisy patches")
