"""Every setting with its default, and the tables of choices. Nothing here imports torch."""
