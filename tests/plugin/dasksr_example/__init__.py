"""An outside package that extends dasksr."""
