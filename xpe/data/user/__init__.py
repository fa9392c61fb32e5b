"""A user's own task: its file, and its splits."""
