"""Dask workers, for `--cluster`."""
