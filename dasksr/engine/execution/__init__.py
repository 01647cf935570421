"""Where tasks run, when they are tried again, and what is shown of them."""
