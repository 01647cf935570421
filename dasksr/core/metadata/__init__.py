"""What travels with the pixels, and the standards for it that several formats share."""
