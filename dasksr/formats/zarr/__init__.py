"""Zarr arrays and OME-Zarr."""
