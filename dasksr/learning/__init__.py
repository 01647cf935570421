"""Training models on sharp images, and scoring them."""
