"""The public functions that enlarge."""
