name: napari-fcm
display_name: FCM
visibility: public
categories: [Segmentation, Annotation, IO]
contributions:
  commands:
    - id: napari-fcm.segment
      title: Segment with fuzzy c-means
      python_name: napari_fcm.widgets.segment.panel:SegmentPanel
    - id: napari-fcm.compare
      title: Compare fuzzy c-means methods
      python_name: napari_fcm.widgets.compare.panel:ComparePanel
    - id: napari-fcm.batch
      title: Segment many files
      python_name: napari_fcm.widgets.batch.panel:BatchPanel
    - id: napari-fcm.read
      title: Open with voxel size and orientation
      python_name: napari_fcm.viewer.reader:get_reader
    - id: napari-fcm.write_labels
      title: Save labels on their image's grid
      python_name: napari_fcm.viewer.writer:write_labels
    - id: napari-fcm.write_image
      title: Save an image on its source's grid
      python_name: napari_fcm.viewer.writer:write_image
    - id: napari-fcm.head
      title: Head phantom
      python_name: napari_fcm.viewer.samples:head_sample
    - id: napari-fcm.patches
      title: Noisy patches
      python_name: napari_fcm.viewer.samples:patches_sample
  widgets:
    - command: napari-fcm.segment
      display_name: Segment
    - command: napari-fcm.compare
      display_name: Compare
    - command: napari-fcm.batch
      display_name: Batch
  menus:
    napari/layers/segment:
      - command: napari-fcm.segment
  readers:
    - command: napari-fcm.read
      accepts_directories: true
      filename_patterns:
        ["*.nii", "*.nii.gz", "*.mgz", "*.mgh", "*.nrrd", "*.nhdr", "*.dcm", "*.ima", "*.tif",
         "*.tiff", "*.png", "*.jpg", "*.jpeg", "*.bmp", "*.zarr"]
  writers:
    - command: napari-fcm.write_labels
      display_name: Labels on the image's grid
      layer_types: [labels]
      filename_extensions: [.nii.gz, .nii, .nrrd, .tif, .tiff, .zarr]
    - command: napari-fcm.write_image
      display_name: Image on the source's grid
      layer_types: [image]
      filename_extensions: [.nii.gz, .nii, .nrrd, .tif, .tiff, .zarr]
  sample_data:
    - command: napari-fcm.head
      key: head
      display_name: Head phantom (3D)
    - command: napari-fcm.patches
      key: patches
      display_name: Noisy patches (2D)
