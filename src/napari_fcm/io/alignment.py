"""Rigid alignment of two scans of one subject, in any contrasts."""

from typing import Any

import numpy as np

from napari_fcm.core.errors import InputError
from napari_fcm.core.types import Array

_LEVELS_MM = 8, 4, 2  # the voxel size at each level, in 1/256 of the fixed scan's longest side
_SAMPLES, _BINS = 40_000, 40


def _image(values: Array, affine: Array, size: float) -> Any:
    """Smoothed and thinned to voxels of about `size`. The affine takes indices in C order."""
    import SimpleITK as sitk

    matrix = affine[:3, 2::-1]
    steps, finite = np.linalg.norm(matrix, axis=0), np.nan_to_num(values, posinf=0, neginf=0)
    limits = np.quantile(finite[::2, ::2, ::2], [0.001, 0.995])
    if limits[0] == limits[1]:
        raise InputError("A scan that is nearly constant cannot be aligned.")
    image = sitk.GetImageFromArray(np.ascontiguousarray(finite.clip(*limits), np.float32))
    image.SetSpacing(steps.tolist())
    image.SetDirection((matrix / steps).ravel().tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    factors = np.minimum(size // steps, np.array(image.GetSize()) // 4).clip(1).astype(int)
    return sitk.BinShrink(image, factors.tolist())


def rigid(fixed: Array, fixed_affine: Array, moving: Array, moving_affine: Array) -> Array:
    """The matrix from a place in the fixed scan's world to the same anatomy in the moving one's.

    It maximises their mutual information, starting from where the headers put them.
    """
    import SimpleITK as sitk

    unit = (np.linalg.norm(fixed_affine[:3, :3], axis=0) * fixed.shape).max() / 256
    transform = sitk.Euler3DTransform()
    transform.SetCenter((fixed_affine @ [*np.divide(fixed.shape, 2), 1])[:3].tolist())
    for size in unit * np.array(_LEVELS_MM):
        pair = _image(fixed, fixed_affine, size), _image(moving, moving_affine, size)
        method = sitk.ImageRegistrationMethod()
        method.SetNumberOfWorkUnits(1)  # Its sums, and so its result, depend on their number.
        method.SetMetricAsMattesMutualInformation(_BINS)
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentage(min(_SAMPLES / pair[0].GetNumberOfPixels(), 1), 1)
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(size / 2, size / 200, 100, 0.6, 1e-12)
        method.SetOptimizerScales([(70 * unit) ** 2] * 3 + [1] * 3)
        method.SetInitialTransform(transform, inPlace=True)
        try:
            method.Execute(*pair)
        except RuntimeError:
            raise InputError("The scans overlap too little to be aligned.") from None
    matrix = np.eye(4)
    matrix[:3, :3] = np.reshape(transform.GetMatrix(), (3, 3))
    matrix[:3, 3] = transform.TransformPoint((0.0, 0.0, 0.0))
    return matrix
