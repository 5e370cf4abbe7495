"""Many files and oversized volumes, on Dask."""
