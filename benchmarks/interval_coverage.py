"""How often 95% intervals from the standard errors hold the truth, in simulations.

Run `python -m benchmarks.interval_coverage` from the repository's root.
"""

from cestlearn import fit_spectra
from cestlearn.core.scan import amplitude_names
from cestlearn.experiments.simulate import Recipe, truth_maps
from cestlearn.physics.presets import PRESETS
from cestlearn.pipeline.conventional import correct_and_fit, normalise_scan
from cestlearn.pipeline.derived import standard_error_maps
from cestlearn.settings.data_sources import SimulatedData
from cestlearn.settings.scans import FitSettings, Reading
from references import separated_pools as separated


def main() -> None:
    z, truth = separated.spectra(20_000, noise=0.002)
    fit = fit_spectra(z, separated.OFFSETS, separated.TABLE)
    shares = [separated.coverage(fit[n], fit.standard_errors[n], truth[n]) for n in truth]
    print(f"Three separated Lorentzians, all parameters: {min(shares):.1%} to {max(shares):.1%}")

    table = PRESETS["five_pool_7t"]
    scan, ideal = Recipe("healthy", 1).simulate(SimulatedData(), seed=0, b1_ut=None)
    true = truth_maps(scan, ideal, Reading(), FitSettings(), table)
    for method in ("voxelwise", "robust"):
        result = correct_and_fit(
            scan, normalise_scan(scan, Reading()), FitSettings(method=method), table
        )
        errors = standard_error_maps(result)
        print(f"The default simulated brain, {method}:")
        for name in amplitude_names(table.free_names):
            share = separated.coverage(result.maps[name], errors[f"{name}_se"], true[name].numpy())
            print(f"  {name}: {share:.1%}")


if __name__ == "__main__":
    main()
