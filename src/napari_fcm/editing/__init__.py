"""Segmentations, their history and the tools that change them, with no napari."""
