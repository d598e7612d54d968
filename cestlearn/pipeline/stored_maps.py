"""`load_maps`: read the folder of `fit` or `predict` back."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cestlearn.core.cautions import CestWarning
from cestlearn.core.errors import InputError
from cestlearn.core.map_names import B0_SHIFT
from cestlearn.core.paths import user_path
from cestlearn.core.scan import Grid, ParameterMaps, Spectra
from cestlearn.core.status import Status
from cestlearn.core.study_columns import split_repeat
from cestlearn.evaluation.metrics import OUTLIER, OUTLIER_SCORE
from cestlearn.evaluation.regions import results_of
from cestlearn.evaluation.scan_maps import B1_MAP, STATUS
from cestlearn.io.arrays import read_array
from cestlearn.io.drawn_on import LIE_ON, frame_beside
from cestlearn.io.label_names import read_label_names
from cestlearn.io.output_folders import MANIFEST, read_config, read_manifest
from cestlearn.io.pool_files import model_of_scan
from cestlearn.io.region_tables import REGION_SPECTRA, REGIONS, read_spectra, read_summaries
from cestlearn.io.writers import STATUS_FILE
from cestlearn.physics.signal_model import SignalModel
from cestlearn.pipeline import map_folders
from cestlearn.pipeline.maps import Maps, MapsOverTime
from cestlearn.settings.fit_methods import FIT_METHODS

_ENDING = ".nii.gz"


def load_maps(folder: str | Path) -> Maps | MapsOverTime:
    """Read the maps that `cestlearn fit`, `cestlearn predict` or `Maps.save` has written.

    For a table of several subjects, name one subject's folder.
    """
    folder = user_path(folder).resolve()
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name the folder that holds it.")
    parent = folder.parent
    root = parent if (parent / MANIFEST).is_file() and not (folder / MANIFEST).is_file() else folder
    manifest = read_manifest(root)
    if manifest["command"] not in ("fit", "predict", "wasabi"):
        raise InputError(
            f"{root} holds the results of {manifest['command']}. Name a folder of fit or predict."
        )
    config = read_config(root)
    # Only what the manifest lists is ours. The user may keep other images there.
    names: dict[str, list[str]] = {}
    for file in map(Path, manifest["files"]):
        if file.name.endswith(_ENDING):
            names.setdefault(file.parent.name, []).append(file.name.removesuffix(_ENDING))
    cautions = [CestWarning(**entry) for entry in manifest.get("cautions", ())]

    def read(inner: str) -> Maps:
        subject = inner or config["subjects"][0]["subject"]
        own = [caution for caution in cautions if caution.subject == subject]
        return _read(root, inner, subject, names[inner], config, own)

    if root is not folder:
        if folder.name not in names:
            raise InputError(f"{folder} holds no maps. The subjects are {', '.join(names)}.")
        return read(folder.name)
    if len(config["subjects"]) > 1:
        raise InputError(
            f"{folder} holds {len(config['subjects'])} subjects. Name the folder of one, such as "
            f"{folder / next(iter(names))}."
        )
    subject = config["subjects"][0]["subject"]
    if names.keys() <= {"", subject}:
        return read(*names)
    in_time = sorted(names, key=lambda name: (len(name), name))
    return MapsOverTime(subject, tuple(map(read, in_time)), config)


def scan_folders(folder: Path) -> dict[str, Path]:
    """Return the folder of each scan by its name, within a folder of maps or one subject's."""
    files = read_manifest(folder)["files"] if (folder / MANIFEST).is_file() else [STATUS_FILE]
    inner = [folder / Path(name).parent for name in files if Path(name).name == STATUS_FILE]
    return {path.name: path for path in sorted(inner, key=lambda path: (len(path.name), path.name))}


def _read(
    root: Path,
    inner: str,
    subject: str,
    names: list[str],
    config: dict[str, Any],
    cautions: list[CestWarning],
) -> Maps:
    folder = root / inner
    image = read_array(str(folder / STATUS_FILE))
    placed = image.placement and image.placement.is_known
    mask = torch.from_numpy(np.ascontiguousarray(image.values != Status.OUTSIDE_MASK))
    grid = Grid(mask, image.placement if placed else None)

    def rows(name: str) -> Tensor:
        values = read_array(str(folder / f"{name}{_ENDING}")).values
        if values.shape[:3] != mask.shape:
            raise InputError(f"{folder}: {name}{_ENDING} is no longer on the grid of the others.")
        return torch.from_numpy(values[mask.numpy()])

    pools = model_of_scan(config, subject)
    status, groups = rows(STATUS), dict[str, list[str]]()
    regions = _stored_regions(root, subject, pools)
    order = [*pools.map_names, B0_SHIFT] if pools else []
    order += dict.fromkeys(row.map for row in regions.get("stored_summaries", ()))
    for name in sorted(names, key=lambda name: [*order, name].index(name)):
        groups.setdefault(_group_of(name, pools, names), []).append(name)
    others = groups.pop("", [])
    maps: dict[str, Any] = {
        group: ParameterMaps(tuple(own), torch.column_stack(list(map(rows, own))), status)
        for group, own in groups.items()
    }
    maps.setdefault("parameters", ParameterMaps((), torch.empty(len(status), 0), status))
    if map_folders.CORRECTED in others:
        offsets_ppm = torch.from_numpy(np.loadtxt(folder / map_folders.SPECTRA_OFFSETS))
        maps["corrected"] = Spectra(rows(map_folders.CORRECTED), offsets_ppm, status)
    if map_folders.DIFFERENCE in others:
        maps["difference_spectra"] = rows(map_folders.DIFFERENCE)
    if B1_MAP in others:
        maps["b1_map"] = rows(B1_MAP)
    if map_folders.LABELS in others:
        maps["labels"] = rows(map_folders.LABELS).long()
        maps["label_names"] = read_label_names(folder / f"{map_folders.LABELS}{_ENDING}")
    if map_folders.M0 in others:
        m0 = read_array(str(folder / f"{map_folders.M0}{_ENDING}")).values
        maps["stored_m0"] = torch.from_numpy(np.ascontiguousarray(m0)).reshape(mask.shape)
    if map_folders.FITTED in others and pools and not pools.has_formula:
        maps["model_spectra"] = rows(map_folders.FITTED)
    if frame := frame_beside(folder / STATUS_FILE):
        maps["steps"] = [f"{LIE_ON} {frame}"]
    maps |= regions
    if pools:
        method = FIT_METHODS.get(config["targets"]["method"])
        maps["shares_voxels"] = bool(method and method.shares_voxels)
    own_files = [entry for entry in config["subjects"] if entry["subject"] == subject]
    whole = [one for one in config["subjects"] if one["subject"] == split_repeat(subject)[0]]
    columns = {"columns": whole[0]["columns"]} if whole and "columns" in whole[0] else {}
    config = config | {"subjects": own_files or [{"subject": subject} | columns]}
    source = folder / STATUS_FILE
    return Maps(subject, grid, pools=pools, cautions=cautions, config=config, source=source, **maps)


def _stored_regions(root: Path, subject: str, pools: SignalModel | None) -> dict[str, Any]:
    """Return the fields of `Maps` that hold a subject's rows of the two region tables."""
    if not (root / REGIONS).is_file():  # Earlier versions of `predict` wrote none.
        return {}
    summaries, spectra = read_summaries(root / REGIONS, subject), {}
    if pools and (root / REGION_SPECTRA).is_file():
        spectra = read_spectra(root / REGION_SPECTRA, subject, pools.pool_names)
    return {"stored_summaries": summaries, "stored_results": results_of(summaries, spectra)}


def _group_of(name: str, pools: SignalModel | None, names: list[str]) -> str:
    """Return the field of `Maps` that holds an image, or "" for one that is no map."""
    spectra = (map_folders.CORRECTED, map_folders.FITTED, map_folders.DIFFERENCE)
    if name in (STATUS, map_folders.LABELS, map_folders.M0, B1_MAP, *spectra):
        return ""
    if pools is None:
        is_sd = name.endswith("_sd") and name.removesuffix("_sd") in names
        return "trust" if is_sd or name in (OUTLIER, OUTLIER_SCORE) else "parameters"
    if name in (*pools.map_names, B0_SHIFT):
        return "parameters"
    if name in ("residual", "r_squared", "clusters"):
        return "clusters" if name == "clusters" else "goodness"
    return "standard_errors" if name.endswith("_se") else "contrasts"
