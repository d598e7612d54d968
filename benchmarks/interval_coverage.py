"""How often 95% intervals from the standard errors hold the truth, in simulations.

Run `python -m benchmarks.interval_coverage` from the repository's root.
"""

from cestlearn import fit_spectra
from cestlearn.core.map_names import amplitude_names
from cestlearn.experiments.datasets.simulated import SimulatedDataset
from cestlearn.experiments.targets import TargetFitter
from cestlearn.physics.presets import PRESETS
from cestlearn.pipeline.conventional import correct_and_fit, normalise_scan
from cestlearn.pipeline.derived import standard_error_maps
from cestlearn.settings.data_sources import SimulatedData
from cestlearn.settings.scans import FitSettings
from references import separated_pools as separated


def main() -> None:
    z, truth = separated.spectra(20_000, noise=0.002)
    fit = fit_spectra(z, separated.OFFSETS, separated.TABLE)
    shares = [separated.coverage(fit[n], fit.standard_errors[n], truth[n]) for n in truth]
    print(f"Three separated Lorentzians, all parameters: {min(shares):.1%} to {max(shares):.1%}")

    dataset, table = SimulatedDataset(SimulatedData(), seed=0), PRESETS["five_pool_7t"]
    scan, ideal = dataset.scan(dataset.members[0], dataset.reading, b1_ut=None)
    true = TargetFitter(FitSettings(), table).truth(scan, ideal, dataset.reading)
    for method in ("voxelwise", "robust"):
        levels = normalise_scan(scan, dataset.reading)
        result = correct_and_fit(scan, levels, FitSettings(method=method), table)
        errors = standard_error_maps(result)
        print(f"The default simulated brain, {method}:")
        for name in amplitude_names(table.free_names):
            share = separated.coverage(result.maps[name], errors[f"{name}_se"], true[name].numpy())
            print(f"  {name}: {share:.1%}")


if __name__ == "__main__":
    main()
