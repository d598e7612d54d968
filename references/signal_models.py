"""Signal models written again in NumPy, their fit by SciPy, and the PLOF authors' steps."""

import numpy as np
import torch
from scipy.integrate import quad
from scipy.interpolate import CubicSpline
from scipy.io import loadmat
from scipy.optimize import least_squares

from cestlearn import Parameter, SignalModel
from references.measured import FOLDER


class SteadyState(SignalModel):
    """The manual's example: pools that add as rates, in the steady state."""

    needs = ("t1_s",)
    parameters = {  # noqa: RUF012
        "water_rate": Parameter(20, 0.1, 500, "1/s"),
        "water_width": Parameter(0.4, 0.05, 3),
        "mt_rate": Parameter(0.2, 0, 5, "1/s"),
        "amide_rate": Parameter(0.05, 0, 1, "1/s"),
        "amide_width": Parameter(1.5, 0.4, 4),
        "amide_center": Parameter(3.5, 3.2, 3.8),
        "noe_rate": Parameter(0.1, 0, 2, "1/s"),
        "noe_width": Parameter(3, 1, 6),
        "noe_center": Parameter(-3.5, -4, -3),
    }
    strengths = {"amide": "amide_rate", "noe": "noe_rate"}  # noqa: RUF012

    def formula(self, offsets_ppm, p):
        rate = p["water_rate"] / (1 + (2 * offsets_ppm / p["water_width"]) ** 2)
        rate = rate + p["mt_rate"] * torch.exp(-((offsets_ppm / 40) ** 2))
        for pool in self.strengths:
            distance = (offsets_ppm - p[f"{pool}_center"]) / p[f"{pool}_width"]
            rate = rate + p[f"{pool}_rate"] / (1 + 4 * distance**2)
        return 1 / (1 + rate * p["t1_s"])


def _lorentzian(x, p, pool, size):
    return p[f"{pool}_{size}"] / (
        1 + 4 * ((x - p.get(f"{pool}_center", 0)) / p[f"{pool}_width"]) ** 2
    )


def steady_state(x, p):
    peaks = sum(_lorentzian(x, p, pool, "rate") for pool in ("water", "amide", "noe"))
    return 1 / (1 + p["t1_s"] * (peaks + p["mt_rate"] * np.exp(-(x**2) / 1600)))


def plof(x, p, pools=("amide", "guanidine")):
    b0_t = p["frequency_mhz"] / 42.577
    cos_squared = (b0_t * x) ** 2 / (p["b1_ut"] ** 2 + (b0_t * x) ** 2)
    rate = p["background_constant"] + p["background_slope"] * x
    rate = rate + sum(_lorentzian(x, p, pool, "rate") for pool in ("background", *pools))
    steady = cos_squared / p["t1_s"] / rate
    z = steady + (1 - steady) * np.exp(-np.clip(rate * p["saturation_s"], -30, None))
    return p["background_floor"] + (1 - p["background_floor"]) * z


def super_lorentzian_spline():
    """The integral over log x, by adaptive quadrature."""

    def integral(x):
        def integrand(c):
            return np.exp(-2 * (x / (3 * c * c - 1)) ** 2) / abs(3 * c * c - 1)

        return quad(integrand, 0, 1, points=[3**-0.5], limit=200)[0]

    logs = np.linspace(-6.5, 2.5, 110)
    return CubicSpline(logs, [integral(x) for x in np.exp(logs)])


def lines(x, p, shapes, semisolid=None):
    """`shapes` has each pool's. A super-Lorentzian needs `semisolid`, the spline above."""
    z = p["baseline"]
    for pool, shape in shapes.items():
        distance, width = np.abs(x - p[f"{pool}_center"]), p[f"{pool}_width"]
        line, bell = 1 / (1 + 4 * (distance / width) ** 2), 0.5 ** (4 * (distance / width) ** 2)
        if shape == "super_lorentzian":
            edge = np.log(2 / width)
            top = semisolid(edge) - semisolid(edge, 1) / 2
            bridge = top + semisolid(edge, 1) * distance**2 / 2
            line = np.where(distance < 1, bridge, semisolid(edge + np.log(distance.clip(1)))) / top
        share = p[f"{pool}_gaussian_share"] if shape == "pseudo_voigt" else shape == "gaussian"
        z = z - p[f"{pool}_amplitude"] * ((1 - share) * line + share * bell)
    return z


def within(x, ranges):
    return np.any([np.zeros(len(x), bool), *((x >= low) & (x <= high) for low, high in ranges)], 0)


def scipy_fit(formula, model, z, x, known, **options):
    """Fit one spectrum stage by stage. Return the parameters by name, and the last stage's cost."""
    p = {name: one.start for name, one in model.parameters.items()} | known
    stages = [(one.parameters, one.exclude_ppm) for one in model.stages] or [(list(p), ())]
    for number, (names, left_out) in enumerate(stages):
        names = [name for name in names if name in model.free_names]
        later = [name for others, _ in stages[number + 1 :] for name in others]
        held = p | {name: 0 for name in later if name in model.strengths.values()}
        used = ~within(x, (*model.exclude_ppm, *left_out))

        def residual(values, held=held, names=names, x=x[used], z=z[used]):
            return formula(x, held | dict(zip(names, values, strict=True))) - z

        start, *bounds = np.array([model.parameters[name].limits for name in names]).T
        found = least_squares(residual, start, bounds=bounds, **options)
        p |= zip(names, found.x, strict=True)
    return p, 2 * found.cost


MOUSE_SCAN = {"b1_ut": 0.8, "t1_s": 1.205, "saturation_s": 2, "frequency_mhz": 128}
# Their program also keeps the background's slope above -0.01, and most voxels sit on that bound.
AUTHORS_PLOF = {
    "preset": "plof_brain",
    "fit_range_ppm": [0, 8],
    "peak_windows_ppm": [[1, 5]],
    "background": {"slope": {"min": -0.01}, "floor": 0},
    "pools": {"amide": {"rate": {"max": 0.11}}, "guanidine": {"rate": {"max": 0.11}}},
}


def stroke_mouse():
    """The images (x, y, frames), their offsets, and the authors' maps with their mask."""
    folder = FOLDER / "stroke_mouse_3t"
    maps, offsets = (
        dict(np.load(folder / "plof_maps.npz")),
        loadmat(folder / "crlist.mat")["fullppm"],
    )
    return loadmat(folder / "cestimgs.mat")["imgs"], offsets.ravel(), maps, maps["amide"] != 0


def authors_spectra(images, offsets, mask):
    """Denoise, normalise, shift and rescale as the authors do. Return ascending spectra."""
    denoised = images
    for axis, rank in enumerate((48, 48, 10)):
        unfolded = np.moveaxis(images, axis, 0).reshape(images.shape[axis], -1)
        basis = np.linalg.eigh(unfolded @ unfolded.T)[1][:, -rank:]
        denoised = np.moveaxis(np.tensordot(basis @ basis.T, denoised, (1, axis)), 0, axis)
    z, x = (denoised[mask][:, 2:] / denoised[mask][:, 1:2])[:, ::-1], offsets[2:][::-1].copy()
    near, grid = np.abs(x) < 2.01, np.linspace(-1, 1, 2001)
    shifts = grid[(np.vander(grid, 7) @ np.polyfit(x[near], z[:, near].T, 6)).argmin(axis=0)]
    lowest = z.min(axis=1, keepdims=True)
    z = (z - lowest) / (1 - lowest)
    return np.array([CubicSpline(x, one)(x + s) for one, s in zip(z, shifts, strict=True)]), x
