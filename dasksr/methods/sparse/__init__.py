"""Sparse coding (Zeyde et al. 2010)."""
