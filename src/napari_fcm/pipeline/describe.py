"""A run in words, for a paper."""

from napari_fcm.core.conditioning.bias import DEGREE
from napari_fcm.core.methods import METHODS
from napari_fcm.core.settings import Settings
from napari_fcm.priors.registration import GAIN_DEGREE

_ATLAS = (
    "A probabilistic atlas of the head, built from the training label maps of SynthSeg (Billot et "
    "al. 2023), was registered to each scan by an affine and a smooth warp. It gave each "
    "structure's centre and each voxel's tissue priors."
)
_LEARNED = (
    "Images were segmented with napari-fcm {version}. A network with one hidden layer was trained "
    "on the multi-scale intensity, edge, curvature and texture features of {origin} painted by the "
    "user. Its class probabilities were smoothed within edges, and gave fuzzy c-means memberships "
    "(m = {m:g})."
)
_PREPARATION = {
    "auto_mask": "a brain mask",
    "color": "a conversion to the {color} colour space",
    "filter": "a {filter} filter of size {filter_size:g}",
    "equalize": "histogram equalisation",
    "local_contrast": "background subtraction and local contrast normalisation",
    "edges": "the gradient magnitude as a further channel",
    "texture": "{texture} texture of size {texture_size} as further channels",
}


def methods_paragraph(
    settings: Settings,
    version: str,
    *,
    examples: int = 0,
    fixes: int = 0,
    atlas: bool = False,
    learned: bool = False,
) -> str:
    """A paragraph with citations. `examples` and `fixes` are counts of voxels.

    `atlas` says whether the atlas gave priors, and `learned` whether a model did.
    """
    method, plain = METHODS[settings.method], Settings()
    source = f"{settings.preset} preset" if method.summary else method.source
    values = ", ".join(
        f"{name} = {value}"
        for name in ("m", *method.parameters)
        if (value := getattr(settings, name)) is not None and not isinstance(value, bool)
    )
    prepared = ", ".join(
        step.format_map(dict(settings))
        for name, step in _PREPARATION.items()
        if getattr(settings, name) != getattr(plain, name)
    )
    degree = GAIN_DEGREE if atlas else DEGREE
    sentences = [
        (
            f"Images were segmented into {settings.n_classes} classes with napari-fcm "
            f"{version}, using the {settings.method} method ({source}; {values})."
        ),
        method.summary,
        prepared and f"They were first prepared with {prepared}.",
        atlas and _ATLAS,
        settings.bias and f"A polynomial bias field of degree {degree} was estimated and removed.",
        not atlas and settings.uses("mixed") and "Class centres were taken from unmixed voxels.",
        settings.distance == "mahalanobis"
        and "Distances were Mahalanobis distances (Gustafson and Kessel 1979).",
        not atlas
        and (
            f"Iteration stopped when the {settings.stop} changed by less than {settings.tol:g}, "
            f"or after {settings.max_iter} iterations."
        ),
        examples and f"Class boundaries were learned from {examples:,} example voxels.",
        settings.borders and "Class boundaries were those taught on another image.",
    ]
    if learned:
        origin = "examples" if settings.model else f"{examples:,} example voxels"
        sentences = [_LEARNED.format(version=version, origin=origin, m=settings.m)]
    sentences += [
        any(settings.balance) and "Class boundaries were adjusted by the user.",
        *(f"Class {first} was merged into class {second}." for first, second in settings.merges),
        *(
            f"Labels were cleaned up ({step.action}, size {step.size})."
            for step in settings.cleanup
        ),
        fixes and f"{fixes:,} voxels were corrected by the user.",
    ]
    return " ".join(sentence for sentence in sentences if isinstance(sentence, str) and sentence)
