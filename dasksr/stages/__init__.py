"""Images that are made from images."""
