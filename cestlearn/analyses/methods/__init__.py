"""Fit methods side by side."""
