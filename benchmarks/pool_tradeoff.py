"""Lesion contrast with five_pool_7t and with the default, where the offsets miss MT's wings."""

import warnings

import numpy as np

import cestlearn
from references import measured, short_scans

POOLS = ("five_pool_7t", "auto")


def simulated_rat(super_lorentzian: bool) -> None:
    print(f"Simulated rat, super-Lorentzian MT: {super_lorentzian}")
    print("  The true change, then five_pool_7t, auto, and five_pool_7t with offsets to ±100 ppm")
    z, offsets = short_scans.simulated_rat(super_lorentzian), short_scans.OFFSETS
    fits = [cestlearn.fit_scan(z, offsets, frequency_mhz=300, pools=pools) for pools in POOLS]
    far = np.r_[-100, -50, -30, -20, offsets, 20, 30, 50, 100]
    fits.append(cestlearn.fit_scan(short_scans.simulated_rat(super_lorentzian, offsets=far), far))
    for pool in ("noe", "mt", "amide", "amine"):
        changes = [short_scans.true_changes(pool, super_lorentzian)]
        changes += [short_scans.found_changes(maps[f"{pool}_amplitude"]) for maps in fits]
        for lesion in short_scans.LESIONS:
            print(f"  {pool:6} in {lesion:9}", *(f"{one[lesion]:+6.0%}" for one in changes))


def stroke_rat() -> None:
    images, offsets = measured.stroke_rat()
    for pools in POOLS:
        print(
            f"stroke_rat, {pools}: the lesion's change at each time point, and jumps at the first"
        )
        times = [
            cestlearn.fit_scan(images[:, :, None, :, time], offsets, frequency_mhz=300, pools=pools)
            for time in range(4)
        ]
        for name in filter(lambda name: all(name in maps for maps in times), times[0]):
            if name.endswith("_amplitude") or name.startswith("ld_"):
                slices = [maps[name][..., 0] for maps in times]
                changes = [short_scans.stroke_change(image) for image in slices]
                jumps = short_scans.count_jumps(slices[0])
                print(f"  {name:22}", *(f"{change:+6.0%}" for change in changes), jumps)
        print("  residual", np.nanmedian([maps["residual"] for maps in times]))


if __name__ == "__main__":
    warnings.simplefilter("ignore", cestlearn.CestWarning)
    simulated_rat(super_lorentzian=True)
    simulated_rat(super_lorentzian=False)
    if measured.FOLDER.exists():
        stroke_rat()
