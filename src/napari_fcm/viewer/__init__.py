"""Layers and their edit history. Everything here runs on a ViewerModel, without Qt."""
