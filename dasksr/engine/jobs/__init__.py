"""One file in and one out: its records, its resuming and its checksums."""
