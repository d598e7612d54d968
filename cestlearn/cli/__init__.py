"""From arguments to validated settings and one workflow."""
