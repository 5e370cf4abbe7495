"""The structures of the atlas, in the order of its maps."""

from dataclasses import dataclass

import numpy as np

CSF, GREY, WHITE, OTHER = range(4)  # Rows of tissue tables. A label is its row plus 1.
TISSUES = 3


@dataclass(frozen=True)
class Structure:
    name: str
    tissue: int
    group: str  # Structures of one group look alike, whatever the contrast.
    left: int = 0  # FreeSurfer's values; none outside the brain
    right: int = 0  # none on the midline
    color: str = "#000000"


STRUCTURES = (
    Structure("air", OTHER, "air"),
    Structure("skin", OTHER, "skin"),
    Structure("soft tissue", OTHER, "soft"),
    Structure("skull", OTHER, "bone"),
    Structure("marrow", OTHER, "soft"),
    Structure("eye and spinal canal", OTHER, "soft"),
    Structure("vein", OTHER, "vein"),
    Structure("outer CSF", CSF, "outer", 24, color="#8fc7e8"),
    Structure("lateral ventricle", CSF, "fluid", 4, 43, "#0072b2"),
    Structure("choroid plexus", CSF, "fluid", 4, 43, "#0072b2"),
    Structure("third ventricle", CSF, "fluid", 14, color="#332288"),
    Structure("fourth ventricle", CSF, "fluid", 15, color="#5a6fd6"),
    Structure("cerebral cortex", GREY, "grey", 3, 42, "#e69f00"),
    Structure("cerebellar cortex", GREY, "grey", 8, 47, "#d55e00"),
    Structure("hippocampus", GREY, "grey", 17, 53, "#f0e442"),
    Structure("amygdala", GREY, "grey", 18, 54, "#a6f0f0"),
    Structure("accumbens", GREY, "grey", 26, 58, "#8c510a"),
    Structure("caudate", GREY, "grey", 11, 50, "#cc79a7"),
    Structure("putamen", GREY, "grey", 12, 51, "#aa22cc"),
    Structure("thalamus", GREY, "white", 10, 49, "#882255"),
    Structure("pallidum", GREY, "white", 13, 52, "#ff6b6b"),
    Structure("cerebral white matter", WHITE, "white", 2, 41, "#009e73"),
    Structure("cerebellar white matter", WHITE, "white", 7, 46, "#9bd770"),
    Structure("brainstem", WHITE, "white", 16, color="#999933"),
    Structure("ventral diencephalon", WHITE, "white", 28, 60, "#ddcc77"),
)
ROW_OF = {structure.name: row for row, structure in enumerate(STRUCTURES)}
TISSUE_OF = np.array([structure.tissue for structure in STRUCTURES])
GROUPS = tuple(dict.fromkeys(structure.group for structure in STRUCTURES))
# Tables of shape (kinds, structures) that sum the maps of each kind.
BY_TISSUE = np.equal.outer(np.arange(OTHER + 1), TISSUE_OF).astype(np.float32)
BY_GROUP = np.array([[each.group == group for each in STRUCTURES] for group in GROUPS], np.float32)


def rows_of(*names: str) -> list[int]:
    return [ROW_OF[name] for name in names]


MAIN = rows_of("outer CSF", "cerebral cortex", "cerebral white matter")  # of each tissue
VENTRICLES = rows_of("lateral ventricle", "third ventricle", "fourth ventricle")
MIXED = rows_of("brainstem", "ventral diencephalon")  # white matter with grey nuclei in it


def legend(*, sided: bool) -> dict[int, tuple[str, str]]:
    """The name and colour of each value. Without sides, a pair has its left value."""
    entries: dict[int, tuple[str, str]] = {}
    for each in STRUCTURES:
        names = {each.left: each.name[0].upper() + each.name[1:]}
        if sided and each.right:
            names = {each.left: f"Left {each.name}", each.right: f"Right {each.name}"}
        for value, name in names.items():
            if value:
                entries.setdefault(value, (name, each.color))
    return entries
