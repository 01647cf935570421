"""Images, their metadata, where they lie, and errors. Nothing here knows a format or a model."""
