"""Many files in one pool."""
