"""How often the default checks harm a sound scan: refusals, frames left out and false motion.

Run `python -m benchmarks.clean_scans [SCANS_PER_PROTOCOL] [SEED]` from the repository's root.
"""

import io
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stderr
from typing import Any

import nibabel
import numpy as np
import torch

import cestlearn
from cestlearn import ExchangingPool, Tissue
from cestlearn.simulation.noise import add_noise
from cestlearn.simulation.protocols import PROTOCOLS
from cestlearn.simulation.subjects import simulate_subject
from references.measured import FOLDER

Case = tuple[str, Any, Any, dict[str, Any]]

# Each solute's offsets in ppm, with their exchange rates in 1/s.
SOLUTES = [
    [],
    [(1.9, 800)],
    [(2.6, 140), (1.95, 120)],
    [(3.0, 5500)],
    [(3.5, 60)],
    [(4.2, 900), (5.6, 2000)],
    [(1.2, 3000), (2.1, 3500), (2.9, 5000)],
]


def subject(protocol: str, random: np.random.Generator) -> tuple[list, dict[str, Any]]:
    """The noise-free frames of a brain, mostly with a lesion, and the options that go with them."""
    lesion, size = random.integers(4), int(random.integers(12, 21)) * 2
    scan, _ = simulate_subject(
        "brain",
        random,
        shape=(size, size, int(random.choice([1, 1, 1, 4]))),
        noise=0,
        protocol=protocol,
        tumour=lesion == 1 and not PROTOCOLS[protocol].rat,
        stroke_share=random.uniform(0.03, 0.2) * (lesion >= 2),
    )
    frames = [scan.grid.to_volume(series.signal, fill=0) for series in scan.series]
    return frames, {"mask": scan.grid.mask.numpy()} if random.random() < 0.5 else {}


def phantom(protocol: str, random: np.random.Generator) -> tuple[list, dict[str, Any]]:
    """The same for a bottle of one solute, or for tubes of it in a bath, with or without agar."""
    scanner, (x, y) = PROTOCOLS[protocol], np.mgrid[-1:1:32j, -1:1:32j]
    inside, amounts = np.hypot(x, y) < 0.8, np.ones((32, 32))
    if random.random() < 0.6:
        centres = 0.45 * np.exp(2j * np.pi * np.arange(6) / 6)
        amounts = sum((np.abs(x + 1j * y - c) < 0.17) * n / 3 for n, c in enumerate(centres, 1))
    fraction = torch.tensor(amounts[inside, None]) * random.uniform(3e-4, 2e-3)
    solute = SOLUTES[random.integers(len(SOLUTES))]
    pools = {str(ppm): ExchangingPool(fraction, rate, 15, ppm) for ppm, rate in solute}
    t2_s = random.uniform(0.3, 1.5)
    if random.random() < 0.5:
        pools["mt"], t2_s = ExchangingPool(random.uniform(0.003, 0.03), 40, 5e4, 0), t2_s / 10
    b0 = random.choice([0, 0.1, 0.3]) * (x * y + random.normal() * x + random.normal(0, 0.5))
    offsets = torch.tensor(np.array(scanner.cest.offsets_ppm) - b0[inside, None])
    tissue, frames = Tissue(random.uniform(1.5, 3), t2_s, pools), []
    for b1_ut in scanner.cest.levels_ut:
        z = cestlearn.saturate(
            tissue, offsets, b1_ut, scanner.cest.duration_s, scanner.frequency_mhz
        )
        frames.append(torch.zeros(32, 32, 1, z.shape[1]))
        frames[-1][inside] = 1000 * z[:, None].float()
    return frames, {}


def simulated(protocol: str, count: int, seed: int) -> Iterator[Case]:
    scanner = PROTOCOLS[protocol]
    for number in range(count):
        random, make = np.random.default_rng([seed, number]), (subject, phantom)[number % 3 == 2]
        frames, options = make(protocol, random)
        m0 = float(frames[0][..., 0][frames[0][..., 0] > 0].mean())
        sd = m0 * random.choice([0.002, 0.005, 0.01, 0.02])
        drift = 1 + random.choice([0, 0.01, -0.02]) * torch.linspace(0, 1, frames[0].shape[3])
        noisy = [add_noise(level * drift, sd, "rician", random).numpy() for level in frames]
        images = [nibabel.Nifti1Image(level, np.diag([4.0, 4, 5, 1])) for level in noisy]
        options |= {"b1_ut": scanner.cest.levels_ut, "frequency_mhz": scanner.frequency_mhz}
        yield f"{make.__name__} {number}", images, list(scanner.cest.offsets_ppm), options


def measured() -> Iterator[Case]:
    human, rat, mouse = (FOLDER / name for name in ("human_7t", "kale_rat", "stroke_mouse_3t"))
    data = f"{human}/Example_data.mat"
    masked = [
        (f"{data}:Mz_stack", f"{data}:P.SEQ.w", f"{data}:M0_stack", human / "brain.mat"),
        (
            rat / "V_exp Scan8.mat",
            rat / "w_offset Scan8.mat",
            rat / "S0_Scan8E1_power0.7.mat",
            rat / "brainMask.mat",
        ),
        (mouse / "cestimgs.mat", f"{mouse}/crlist.mat:fullppm", None, mouse / "mask.mat"),
    ]
    for images in sorted(FOLDER.glob("muscle_rats/*_z.nii.gz")):
        mask = str(images).replace("_z.", "_mask.")
        masked.append((images, images.with_name("offsets.txt"), None, mask))
    for images, offsets, m0, mask in masked:
        for options in ({"m0": m0}, {"m0": m0, "mask": mask}):
            yield str(images).removeprefix(str(FOLDER)), images, offsets, options
    stroke, in_hz = FOLDER / "stroke_rat", {"offset_unit": "hz", "frequency_mhz": 300}
    for repeat in ([1], [2], [3], [4]):
        options = in_hz | {"repeats": repeat}
        yield "stroke_rat", stroke / "sample_input.mat", stroke / "offsets_hz.txt", options
        yield "bruker_mouse", FOLDER / "bruker_mouse/4", None, {"repeats": repeat}
    sequence = next(FOLDER.glob("pulseq/APTw*"))
    yield "siemens_phantom", FOLDER / "siemens_phantom/aptw.zip", sequence, {}
    for path in sorted(FOLDER.glob("human_multi_b1/*.csv")):
        offsets, *spectra = np.loadtxt(path, delimiter=",", skiprows=1).T
        yield from ((path.name, z[None], offsets, {}) for z in spectra)
    tubes = np.load(FOLDER / "iopamidol/tubes.npz")
    for signal in tubes["signal"].transpose(1, 0, 2):
        yield "iopamidol", signal, tubes["offsets_ppm"], {}


def count(title: str, cases: Iterator[Case]) -> None:
    counts: Counter[str] = Counter()
    for name, images, offsets, options in cases:
        try:
            steps = cestlearn.fit_scan(images, offsets, pools="none", **options).steps
            harms = {"with a frame left out": [s for s in steps if s.startswith(("Frame", "Left"))]}
            harms["moved"] = [step for step in steps if step.startswith("Motion")]
        except cestlearn.InputError as error:
            harms = {"refused": [str(error)]}
        counts.update(["scans", *(harm for harm, texts in harms.items() if texts)])
        for text in (text for texts in harms.values() for text in texts):
            print(f"  {name}: {text}")
    kinds = ("scans", "refused", "with a frame left out", "moved")
    print(f"{title}: {', '.join(f'{counts[kind]} {kind}' for kind in kinds)}", flush=True)


def main(per_protocol: int = 200, seed: int = 0) -> None:
    warnings.simplefilter("ignore", cestlearn.CestWarning)
    with redirect_stderr(io.StringIO()):
        if FOLDER.is_dir():
            count("measured", measured())
        for protocol in PROTOCOLS:
            count(f"{protocol} (simulated)", simulated(protocol, per_protocol, seed))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
