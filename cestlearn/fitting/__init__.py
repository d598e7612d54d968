"""From spectra to Lorentzian parameters."""
