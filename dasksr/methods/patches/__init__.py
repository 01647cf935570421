"""What the two patch methods share: cutting, training, stitching and boundary correction."""
