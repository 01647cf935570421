"""A deep-zoom page on loopback, whose tiles are enlarged as they are looked at."""
