"""Build the atlas and the sample head's anatomy: python scripts/build_atlas.py FOLDER

FOLDER holds the twenty whole-head training label maps of SynthSeg (Billot et al. 2023), as NIfTI.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

import napari_fcm as fcm
from napari_fcm.analysis.phantoms import FIELD_OF_VIEW_MM
from napari_fcm.priors import atlas
from napari_fcm.priors.maps import blurred, grid_points, sample, stretch, transformed
from napari_fcm.priors.structures import (
    GREY,
    MIXED,
    OTHER,
    ROW_OF,
    STRUCTURES,
    TISSUE_OF,
    TISSUES,
    VENTRICLES,
    WHITE,
)
from napari_fcm.priors.warp import Stage, Warp

# Values in the maps besides each structure's own. Any other is soft tissue.
FURTHER_VALUES = {
    "air": (0,),
    "skin": (511,),
    "skull": (515,),
    "marrow": (516,),
    "eye and spinal canal": (506,),
    "vein": (514,),
    "outer CSF": (72,),
    "lateral ventricle": (5, 44),
    "choroid plexus": (136, 137, 163, 164),
    "putamen": (30, 62),  # vessels within it
    "cerebral white matter": (25, 57),  # lesions
    "ventral diencephalon": (85,),
}
# The maps that are aligned, each a sum of structures.
ALIGNED = (
    ("air",),
    ("skull", "marrow"),
    ("vein",),
    ("outer CSF",),
    ("lateral ventricle", "choroid plexus", "third ventricle", "fourth ventricle"),
    ("cerebral cortex",),
    ("cerebellar cortex", "caudate", "accumbens", "amygdala", "pallidum"),
    ("hippocampus", "putamen", "thalamus"),
    ("cerebral white matter", "cerebellar white matter"),
    ("brainstem", "ventral diencephalon"),
)
# About as free as the warp of a scan, so that the atlas is no surer than a registration can be.
ROUNDS = 4
STAGES = (Stage(2, 10, 1.2, 0.5, 1.0), Stage(1, 8, 1.5, 0.7, 1.0))
VARIANCE = 0.1
CUT_AREA = 2000  # mm² of head in a map's lowest plane, which show that it was cut off there
SAMPLE_HEAD, SAMPLE_VOXEL_MM = 7, 1.0
SAMPLE_CENTRE = np.array([45.0, 59.0, 0.0])
SAMPLE_SHRINK = 1.02  # so that the scalp fits the field of view
# The face lies below a plane through the brow, in mm down and back from the brain's centre.
BROW_MM, FACE_SLOPE = (12, -90), 0.8
FACE_MARGIN_MM = 6  # around the brain, which the cut spares
LIKELY = 0.1
VENTRICLES_REACH = 3  # CSF within the brain is far more often a wide ventricle than a deep sulcus.
UNKNOWN = len(STRUCTURES)
WHOLE_ORIGIN = np.array([0, 0, -(atlas.SHAPE[2] - 1.0)])
WHOLE_SHAPE = (*atlas.SHAPE[:2], 2 * atlas.SHAPE[2] + 2)


@dataclass
class Head:
    rows: np.ndarray  # of STRUCTURES, at 1 mm on axes I, P, L
    landmarks: np.ndarray  # (4, count): the centroid of each side of each structure, and a 1
    affine: np.ndarray = None  # from the atlas's indices
    warp: Warp = None

    @classmethod
    def read(cls, path):
        values = fcm.read(path).channels[0].astype(np.intp)
        row_of = np.full(values.max() + 1, ROW_OF["soft tissue"], np.uint8)
        for row, structure in reversed(list(enumerate(STRUCTURES))):
            row_of[[value for value in (structure.left, structure.right) if value]] = row
        for name, further in FURTHER_VALUES.items():
            row_of[list(further)] = ROW_OF[name]
        rows = row_of[values]
        lowest = np.flatnonzero(rows.any(axis=(1, 2)))[-1] - 2
        if np.count_nonzero(rows[lowest]) > CUT_AREA:
            rows[lowest:] = UNKNOWN
        canal = rows[np.flatnonzero((values == 16).any(axis=(1, 2)))[-1] + 1 :]
        canal[canal == ROW_OF["outer CSF"]] = ROW_OF["eye and spinal canal"]
        solid = [each for each in STRUCTURES if each.tissue in (GREY, WHITE)]
        pairs = [value for each in solid for value in (each.left, each.right or each.left)]
        centroids = np.array(ndimage.center_of_mass(values > 0, values, pairs))
        return cls(rows, np.vstack([centroids.T, np.ones(len(pairs))]))

    def to_voxels(self, points):
        return transformed(self.affine, points + self.warp.displacement(points))

    def maps(self, table, points):
        """Sums of structures at points of the head, over the size of an atlas voxel."""
        padded = np.pad(table, ((0, 0), (0, 1))).astype(np.float32)
        return np.vstack([sample(blurred(row[self.rows][None], 0.6), points) for row in padded])


def align_landmarks(heads):
    """Give each head the affine from the mean of all, which is made symmetric."""
    mean = np.mean([head.landmarks[:3] for head in heads], axis=0)
    mean -= mean[:, :2].mean(axis=1, keepdims=True) * [[1], [1], [0]]  # the cortex's centroid
    mean[2] -= mean[2].mean()
    mirrored = mean.reshape(3, -1, 2)[:, :, ::-1].reshape(3, -1) * [[1], [1], [-1]]
    target = (mean + mirrored) / 2 / atlas.VOXEL_MM + (atlas.CENTRE - [4, 0, 0])[:, None]
    target = np.vstack([target, np.ones(target.shape[1])])
    for head in heads:
        head.affine = head.landmarks @ np.linalg.pinv(target)
        head.warp = Warp.none(WHOLE_ORIGIN)


def symmetric(maps):
    """The sum of both halves, as the left one."""
    middle = atlas.SHAPE[2] - 1
    return maps[..., middle : 2 * middle + 1] + maps[..., middle::-1]


def mirror(half):
    whole = np.concatenate([half[..., :0:-1], half], axis=-1)
    return np.pad(whole, [(0, 0)] * 3 + [(0, WHOLE_SHAPE[2] - whole.shape[-1])], mode="edge")


def shares(votes):
    """Each map over the last one, which counts the heads that reach that far."""
    votes = symmetric(votes)
    return votes[:-1] / np.maximum(votes[-1], 1e-6)


def align_shapes(heads):
    """Warp each head to the mean of all, again and again as that mean sharpens."""
    table = [[each.name in names for each in STRUCTURES] for names in ALIGNED]
    table = np.array([*table, [True] * len(STRUCTURES)])
    points = transformed(stretch(1, WHOLE_ORIGIN), grid_points(WHOLE_SHAPE))
    index = grid_points(WHOLE_SHAPE)
    straight = [
        head.maps(table, head.to_voxels(points)).reshape(-1, *WHOLE_SHAPE) for head in heads
    ]
    warps = [Warp.none(np.zeros(3))] * len(heads)
    for _ in range(ROUNDS):
        warped = [
            sample(maps, index + warp.displacement(index)).reshape(maps.shape)
            for maps, warp in zip(straight, warps, strict=True)
        ]
        mean = np.ascontiguousarray(mirror(shares(sum(warped))))
        variance = np.full(mean.shape, VARIANCE, np.float32)
        for n, maps in enumerate(straight):
            known = ndimage.minimum_filter1d(warped[n][-1], 5, axis=0) > 0.99
            weights = np.ascontiguousarray(np.broadcast_to(known, mean.shape), np.float32)
            for stage in STAGES:
                warps[n] = warps[n].refined(mean, weights, maps[:-1], variance, stage)
        drift = np.mean([warp.field for warp in warps], axis=0)
        warps = [Warp(warp.origin, warp.pitch, warp.field - drift) for warp in warps]
    for head, warp in zip(heads, warps, strict=True):
        head.warp = Warp(WHOLE_ORIGIN, warp.pitch, warp.field)


def probabilities(heads):
    table = np.vstack([np.eye(len(STRUCTURES)), np.ones(len(STRUCTURES))])
    points = transformed(stretch(1, WHOLE_ORIGIN), grid_points(WHOLE_SHAPE))
    votes = sum(head.maps(table, head.to_voxels(points)) for head in heads)
    return shares(votes.reshape(-1, *WHOLE_SHAPE))


def nearest_structures(maps):
    """For each tissue, its likeliest structure; or where it is unlikely, the nearest."""
    nearest = []
    for tissue in range(TISSUES):
        rows = np.flatnonzero(tissue == TISSUE_OF)
        rows = np.append(rows, MIXED) if tissue == GREY else rows
        likeliest = rows[maps[rows].argmax(axis=0)]
        likely = maps[rows].sum(axis=0) > LIKELY
        distances = [
            ndimage.distance_transform_edt(~(likely & (likeliest == row)))
            / (VENTRICLES_REACH if row == VENTRICLES[0] else 1)
            for row in rows
        ]
        nearest.append(rows[np.argmin(distances, axis=0)])
    return np.array(nearest, np.uint8)


def sample_anatomy(head):
    """One head's structures over the sample's field of view, upright and without its face."""
    shape = tuple(round(mm / SAMPLE_VOXEL_MM) for mm in FIELD_OF_VIEW_MM)
    size = SAMPLE_VOXEL_MM / atlas.VOXEL_MM * SAMPLE_SHRINK
    points = transformed(
        stretch(size, SAMPLE_CENTRE - size * (np.array(shape) - 1) / 2), grid_points(shape)
    )
    # Half of the way to the atlas's shape, so that it is nobody's own head.
    at = transformed(head.affine, points + head.warp.displacement(points) / 2)
    rows = head.maps(np.eye(len(STRUCTURES)), at).argmax(axis=0).reshape(shape)
    # Stray labels go; what the brain encloses, such as a vein in the falx, is CSF.
    parts = ndimage.label(ndimage.binary_opening(TISSUE_OF[rows] < OTHER))[0]
    brain = parts == np.bincount(parts.ravel())[1:].argmax() + 1
    brain = ndimage.binary_fill_holes(ndimage.binary_closing(np.pad(brain, 4), iterations=2))[
        4:-4, 4:-4, 4:-4
    ]
    rows[brain & (TISSUE_OF[rows] == OTHER)] = ROW_OF["outer CSF"]
    rows[~brain & (TISSUE_OF[rows] < OTHER)] = ROW_OF["skull"]
    down, back = (points[:2] - atlas.CENTRE[:2, None]).reshape(2, *shape) * atlas.VOXEL_MM
    far = ndimage.distance_transform_edt(~brain) * SAMPLE_VOXEL_MM > FACE_MARGIN_MM
    rows[far & (down - BROW_MM[0] > FACE_SLOPE * (back - BROW_MM[1]))] = ROW_OF["air"]
    return rows.astype(np.uint8)


def main(folder):
    heads = [Head.read(path) for path in sorted(Path(folder).glob("*.nii.gz"))]
    align_landmarks(heads)
    align_shapes(heads)
    maps = probabilities(heads)
    roots = np.rint(np.sqrt(maps) * atlas.LEVELS).astype(np.uint8)
    roots[roots < 2] = 0
    np.savez_compressed(
        str(atlas.DATA / "atlas.npz"), roots=roots, nearest=nearest_structures(maps)
    )
    np.savez_compressed(str(atlas.DATA / "sample.npz"), rows=sample_anatomy(heads[SAMPLE_HEAD]))


if __name__ == "__main__":
    main(*sys.argv[1:])
