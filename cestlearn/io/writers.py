"""NIfTI maps, CSV tables and whole scans."""

import csv
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch
from isal import igzip
from numpy.typing import NDArray
from torch import Tensor

from cestlearn.core.scan import Grid, ParameterMaps, Placement, Scan
from cestlearn.core.status import Status
from cestlearn.core.threads import run_tasks
from cestlearn.io.sidecars import write_sidecar

Cell = str | int | float | None
STATUS_FILE = "status.nii.gz"
_NUMBER = re.compile(r"-\d+(\.\d+)?")
"""Such as the time of a scan before a treatment, in a subjects table."""


def write_image(path: Path, values: Tensor, grid: Grid, fill: float = math.nan) -> None:
    """Write `values` (n_voxels, ...) on the grid and affine that the input had."""
    rows = (values.float() if values.is_floating_point() else values).numpy()
    volume = np.full((grid.mask.numel(), *rows.shape[1:]), fill, rows.dtype, order="F")
    volume[grid.file_indices] = rows
    volume = volume.reshape(*grid.mask.shape, *rows.shape[1:], order="F")
    write_volume(path, torch.from_numpy(volume), grid.placement)


def as_nifti(volume: NDArray[Any], placement: Placement | None) -> nibabel.Nifti1Image:
    """Return a volume (x, y, z, ...) as a nibabel image. With no position it has the identity."""
    placement = placement or Placement(np.eye(4), space_code=2, unit="unknown")
    # NIfTI-1 stores axis lengths in 16 bits, which a plain list of spectra can exceed.
    kind = nibabel.Nifti1Image if max(volume.shape) < 2**15 else nibabel.Nifti2Image
    image = kind(volume, placement.affine)
    image.set_sform(placement.affine, placement.space_code)
    image.set_qform(placement.affine, placement.space_code)
    image.header.set_xyzt_units(placement.unit)
    return image


def write_volume(path: Path, volume: Tensor, placement: Placement | None) -> None:
    """Write a volume (x, y, z, ...) as a gzipped NIfTI file."""
    values = volume.numpy()
    content = _header(values.shape, values.dtype, placement) + values.tobytes(order="F")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(igzip.compress(content, compresslevel=1, mtime=0))


@lru_cache(maxsize=8)
def _header(shape: tuple[int, ...], dtype: np.dtype, placement: Placement | None) -> bytes:
    """Return the start of a file, which takes nibabel longer to make than a slice takes to pack."""
    blank = np.zeros(shape, dtype, order="F")
    return as_nifti(blank, placement).to_bytes()[: -blank.nbytes]


def write_images(folder: Path, maps: ParameterMaps, grid: Grid) -> None:
    """Write each map as `<name>.nii.gz`."""
    run_tasks(lambda name: write_image(folder / f"{name}.nii.gz", maps[name], grid), maps.names)


def write_maps(folder: Path, maps: ParameterMaps, grid: Grid) -> None:
    """Write one file for each map, and `status.nii.gz`."""
    write_images(folder, maps, grid)
    write_image(folder / STATUS_FILE, maps.status, grid, fill=int(Status.OUTSIDE_MASK))


def write_offsets(path: Path, offsets_ppm: Tensor) -> None:
    """Write offsets in ppm as a text list."""
    np.savetxt(path, offsets_ppm.numpy(), fmt="%g", header="offsets in ppm")


def write_csv(
    path: Path, rows: Iterable[Mapping[str, Cell]], header: Sequence[str] = (), digits: int = 6
) -> None:
    """Write rows that share their keys. `header` is needed only if there may be no rows."""
    cells = [{key: _format(value, digits) for key, value in row.items()} for row in rows]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, header or list(cells[0]), lineterminator="\n")
        writer.writerow({name: _format(name, digits) for name in writer.fieldnames})
        writer.writerows(cells)


def write_records(path: Path, kind: type, records: Iterable[Any]) -> None:
    """Write a row for each dataclass of this `kind`, under a header of its fields."""
    write_csv(path, map(asdict, records), [field.name for field in fields(kind)])


def _format(value: Cell, digits: int) -> Cell:
    if isinstance(value, float):
        return "NaN" if math.isnan(value) else f"{value:.{digits}g}"
    # A spreadsheet would run such text as a formula.
    is_formula = isinstance(value, str) and value.startswith(tuple("=+-@"))
    return f"'{value}" if is_formula and not _NUMBER.fullmatch(str(value)) else value


def write_scan(root: Path, scan: Scan) -> list[dict[str, Cell]]:
    """Write a scan into `root/<subject>`, and return its rows for a subjects table in `root`."""

    def image(name: str, values: Tensor | None) -> str | None:
        if values is None:
            return None
        relative = f"{scan.subject}/{name}.nii.gz"
        write_image(root / relative, values, scan.grid, fill=0)
        return relative

    shared = {
        "mask": image("mask", scan.grid.mask[scan.grid.mask].byte()),
        "b1_map": image("b1_map", scan.b1_map),
        "b1_readout_map": image("b1_readout_map", scan.b1_readout_map),
        "t1_map": image("t1_map", scan.t1_map_s),
        "labels": image("labels", None if scan.labels is None else scan.labels.short()),
    }
    if scan.wassr is not None:
        shared["wassr"] = image("wassr", scan.wassr.signal)
        shared["wassr_offsets"] = f"{scan.subject}/wassr_offsets.txt"
        write_offsets(root / scan.subject / "wassr_offsets.txt", scan.wassr.offsets_ppm)
    rows: list[dict[str, Cell]] = []
    for number, series in enumerate(scan.series, 1):
        offsets = f"{scan.subject}/offsets_{number}.txt"
        write_offsets(root / offsets, series.offsets_ppm)
        images = image(f"cest_{number}", series.signal)
        write_sidecar(root / scan.subject / f"cest_{number}.json", series.header, None)
        row = {"subject": scan.subject, "images": images, "offsets": offsets}
        rows.append({**row, "b1_ut": series.b1_ut, **shared})
    return rows
