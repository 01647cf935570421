"""A user's own PyTorch weights, whose architecture spandrel recognises and builds."""
