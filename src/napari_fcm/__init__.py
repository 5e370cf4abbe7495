"""Fuzzy c-means segmentation of 2D images and 3D volumes. Importing this loads no Qt or napari."""

from importlib.metadata import version

from napari_fcm.analysis.doubt import doubtful_regions, uncertainty
from napari_fcm.analysis.interpolation import interpolate
from napari_fcm.analysis.regions import regions
from napari_fcm.analysis.scores import score
from napari_fcm.batch.blocks import segment_blocks
from napari_fcm.core.errors import InputError
from napari_fcm.core.lessons import Learned
from napari_fcm.core.settings import Settings
from napari_fcm.io.files import read, write
from napari_fcm.io.models import load_model
from napari_fcm.io.saved.opening import open_segmentation
from napari_fcm.io.saved.work import Work
from napari_fcm.pipeline.brains import brain_mask
from napari_fcm.pipeline.compare import compare
from napari_fcm.pipeline.learning import learn
from napari_fcm.pipeline.objects import object_table, objects
from napari_fcm.pipeline.outlining import outline, similar_region
from napari_fcm.pipeline.result import Result
from napari_fcm.pipeline.segment import segment
from napari_fcm.pipeline.suggest import suggest_classes

__version__ = version("napari-fcm")
__all__ = [
    "InputError",
    "Learned",
    "Result",
    "Settings",
    "Work",
    "brain_mask",
    "compare",
    "doubtful_regions",
    "interpolate",
    "learn",
    "load_model",
    "object_table",
    "objects",
    "open_segmentation",
    "outline",
    "read",
    "regions",
    "score",
    "segment",
    "segment_blocks",
    "similar_region",
    "suggest_classes",
    "uncertainty",
    "write",
]
