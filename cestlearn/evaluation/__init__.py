"""Splits, error measures, and the records and means that judge scans and models."""
