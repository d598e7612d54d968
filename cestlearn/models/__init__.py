"""Plain torch modules that predict maps from raw spectra."""
