site_name: napari-fcm
theme: readthedocs
nav:
  - index.md
  - tutorial.md
  - how-to.md
  - editing.md
  - teaching.md
  - troubleshooting.md
  - brains.md
  - methods.md
  - adaptive.md
  - settings.md
  - api.md
  - files.md
  - benchmarks.md
  - architecture.md
hooks: [scripts/settings_table.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
