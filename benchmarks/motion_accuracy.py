"""What motion correction leaves of up to 3 mm and 3°, in simulated subjects.

Run `python -m benchmarks.motion_accuracy` from the repository's root.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch

from cestlearn.io.scans import SeriesFiles, SubjectFiles
from cestlearn.physics.presets import PRESETS
from cestlearn.pipeline.conventional import correct_and_fit, normalise_scan
from cestlearn.pipeline.loading import read_scan
from cestlearn.settings.data_sources import PROTOCOL_DEFAULTS
from cestlearn.settings.scans import FitSettings, Reading
from references.moving import Subject
from references.scans import save, save_offsets


def fitted(subject: Subject, levels: list, pools: str, reading: Reading) -> tuple:
    """The amide map, and the poses that were found."""
    affine = np.diag([*subject.voxel_size, 1])
    with tempfile.TemporaryDirectory() as folder:
        offsets = str(save_offsets(Path(folder, "offsets.txt"), subject.offsets))
        series = tuple(
            SeriesFiles(str(save(f"{folder}/{b1_ut}.nii", level, affine)), offsets, b1_ut)
            for b1_ut, level in zip(subject.b1_ut, levels, strict=True)
        )
        mask = save(f"{folder}/mask.nii", subject.mask, affine)
        scan = read_scan(SubjectFiles("simulated", series, mask), reading)
    maps = correct_and_fit(scan, normalise_scan(scan, reading), FitSettings(), PRESETS[pools]).maps
    poses = torch.cat([track.steps for track in scan.provenance.tracks])
    return maps["amide_amplitude"].numpy(), poses.numpy()


def main() -> None:
    for protocol in ("human_7t", "deepcest_3t"):
        shape, pools = PROTOCOL_DEFAULTS[protocol]
        subject = Subject(shape, seed=1, protocol=protocol)
        truth, _ = fitted(subject, subject.acquire(noise=0), pools, Reading())
        still, _ = fitted(subject, subject.acquire(), pools, Reading())
        for kind in ("drift", "walk", "jerks", "jitter"):
            path = subject.path(kind)
            levels = subject.acquire(path)
            corrected, poses = fitted(subject, levels, pools, Reading())
            ignored, _ = fitted(subject, levels, pools, Reading(motion_correction=False))
            before, after = subject.errors(0 * path, path), subject.errors(poses, path)
            both = np.isfinite(truth + still + corrected + ignored)
            errors = [
                f"{np.sqrt(np.mean((values - truth)[both] ** 2)) / truth[both].mean():.0%}"
                for values in (ignored, corrected, still)
            ]
            print(
                f"{protocol}, {kind}: {before.mean():.2f} ({before.max():.2f}) voxels become "
                f"{after.mean():.2f} ({after.max():.2f}); amide NRMSE uncorrected, corrected and "
                f"still: {', '.join(errors)}; {np.isfinite(corrected).mean():.0%} of the mask kept"
            )


if __name__ == "__main__":
    main()
