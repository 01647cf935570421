"""Cutting work into tasks and running them. Only this package imports Dask."""
