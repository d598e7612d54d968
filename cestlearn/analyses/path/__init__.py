"""Held-out error against the number of inputs."""
