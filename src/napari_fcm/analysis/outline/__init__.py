"""Outlining one object from strokes."""
