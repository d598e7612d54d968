"""Subjects with known truth."""
