"""Segment the head phantom without a display: python scripts/segment_sample.py FOLDER."""

import sys
from pathlib import Path

import numpy as np

import napari_fcm as fcm
from napari_fcm.cli import main
from napari_fcm.io.samples import head_scans

folder = Path(sys.argv[1]).absolute()
scan = head_scans()[0]
fcm.write(folder / "head.nii.gz", np.asarray(scan.channels[0]), scan)
print(f"There is no display, so the sample is segmented into files in {folder}")
print(f"The picture is {folder / 'head_overview.png'}", flush=True)
main(["segment", str(folder / "head.nii.gz"), "--preset", "brain", "--out", str(folder)])
