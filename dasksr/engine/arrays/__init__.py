"""Dask, xarray and masked arrays."""
