"""Pools, line shapes and the Bloch-McConnell equations."""
