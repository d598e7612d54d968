"""Figures of maps and spectra, in matplotlib."""
