"""Normalisation, B0 and B1 correction, and denoising."""
