"""Neighbor embedding (Bevilacqua et al. 2013)."""
