"""Lightning modules and their data, the proximal optimiser, virtual lesions and calibration."""
