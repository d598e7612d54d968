"""Bloch-McConnell fits of measured spectra: human brain, and iopamidol at known pH."""

import warnings

import numpy as np

from cestlearn import CestWarning
from references.exchange_scans import BRAINS, fit_brain, fit_iopamidol


def main() -> None:
    """Print each brain spectrum's R², and how iopamidol's exchange rate follows pH."""
    warnings.simplefilter("ignore", CestWarning)
    for name in BRAINS:
        fit = fit_brain(name)
        missing = [parameter for parameter, where in fit.undetermined.items() if where]
        print(
            f"{name}: R² {fit.r_squared:.4f}, B1 gains {set(fit.b1_gains)}, no value for {missing}"
        )
    for temperature_c in (31, 34, 37, 40, 43):
        fit, ph = fit_iopamidol(temperature_c)
        rate = fit["amide_4p2_exchange_rate"].log().numpy()
        print(f"{temperature_c} °C: B1 gains {np.round(fit.b1_gains, 2)}")
        for lowest in (6.2, 6.5, 6.8):
            known = np.isfinite(rate) & (ph >= lowest)
            r = np.corrcoef(ph[known], rate[known])[0, 1]
            print(
                f"  pH {lowest} to 7.3: r {r:.3f} in {known.sum()} of {(ph >= lowest).sum()} tubes"
            )


if __name__ == "__main__":
    main()
