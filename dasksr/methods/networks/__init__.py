"""What networks that were trained elsewhere share, whichever library runs them."""
