name: napari-fcm
