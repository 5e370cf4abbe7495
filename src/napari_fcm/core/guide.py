"""What is known of an image's voxels before it is fitted."""

from typing import ClassVar, Protocol

from napari_fcm.core.conditioning.polynomial import Positions
from napari_fcm.core.conditioning.scaling import Scaling
from napari_fcm.core.types import Array
from napari_fcm.core.voxels import Voxels


class Guide(Protocol):
    """A source of priors, such as an atlas. It brings the classes' centres and the bias field."""

    reach: ClassVar[int]  # how many voxels around one its costs depend on

    @property
    def centres(self) -> Array:
        """Shape (classes, channels), in the image's units."""

    @property
    def zero(self) -> Array:
        """The value in each channel that a gain leaves as it is."""

    def gain(self, mask: Array, positions: Positions) -> Array:
        """The bias field at the masked voxels, of shape (channels, count)."""

    def costs(self, voxels: Voxels, positions: Positions, scaling: Scaling) -> Array:
        """What each class costs, (classes, count), as a squared distance between scaled values."""
