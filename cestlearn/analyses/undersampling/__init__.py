"""Fits of fewer offsets against learned selections."""
