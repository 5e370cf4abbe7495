"""Thin magicgui panels over `napari_fcm.viewer`."""
