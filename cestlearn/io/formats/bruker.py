"""Bruker ParaVision scans: images from `2dseq`, and offsets from `method`."""

import tempfile
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cestlearn.core.errors import InputError, require_extra, suggest
from cestlearn.core.header import M0_LISTED_PPM, Header, train_length_s
from cestlearn.io.images import MAX_VALUES, Image, check_size, from_patient_space
from cestlearn.io.sources import parsing
from cestlearn.io.text import check_text_size

_SAT_TRANS = "PVM_SatTransFreqValues"
_OFFSET_KEYS = (_SAT_TRANS, "PVM_MagTransFL", "SatFreqList", "PVM_ppgFreqList1")
_FILES = ("2dseq", "visu_pars", "reco", "method", "acqp")
_MODULES = {
    "PVM_SatTrans": ("PulseAmpl_uT", "NPulses", "Pulse", "InterPulseDelay"),
    "PVM_MagTrans": ("Power", "PulsNumb", "Pulse1", "InterDelay"),
}
"""How each saturation module ends its keys for B1, the pulse count, the pulse and the gap."""


def read(path: Path, scan: str | None) -> Image:
    """Read a scan's folder, a reconstruction, a file in either, or the `scan` of a study."""
    if path.is_file() and path.name not in _FILES:
        return _read_zipped(path, scan)
    if scan and path.is_dir():
        path /= scan
    folder = path if path.is_dir() else path.parent
    reconstruction = folder if (folder / "2dseq").is_file() else folder / "pdata" / "1"
    if not (reconstruction / "2dseq").is_file():
        scans = sorted((m.parent.name for m in folder.glob("*/method")), key=lambda n: n.zfill(9))
        if scans:
            raise InputError(
                f"{path} is a study with the scans {', '.join(scans)}. Name one, as in "
                f"{folder / scans[-1]}."
            )
        raise InputError(f"{path}: the scan has no images in pdata/1/2dseq. Reconstruct it first.")
    return _read_reconstruction(path, reconstruction)


def _read_zipped(path: Path, scan: str | None) -> Image:
    """Unpack and read the only scan of a zip file, or the one named as in 7 or 7/pdata/2."""
    wanted = Path(scan or "")
    if "pdata" not in wanted.parts:
        wanted /= "pdata/1"
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as unpacked:
        members = {Path(member.filename): member for member in archive.infolist()}
        found = sorted(name.parent for name in members if name.name == "2dseq")
        chosen = [f for f in found if f.match(str(wanted)) or (len(found) == 1 and not scan)]
        if len(chosen) != 1:
            names = [folder.as_posix().removesuffix("/pdata/1") for folder in found]
            raise InputError(
                f"{path} holds the scans {', '.join(names)}. Name one, as in {path}:{names[-1]}."
            )
        reconstruction = Path(unpacked, "pdata/1")
        reconstruction.mkdir(parents=True)
        for origin, target in ((chosen[0], reconstruction), (chosen[0].parent.parent, unpacked)):
            for member in filter(None, (members.get(origin / name) for name in _FILES)):
                if member.file_size > 4 * MAX_VALUES:
                    raise InputError(f"{path}: the scan is too large. Reconstruct a part of it.")
                Path(target, Path(member.filename).name).write_bytes(archive.read(member))
        return _read_reconstruction(path, reconstruction)


def _read_reconstruction(path: Path, reconstruction: Path) -> Image:
    with warnings.catch_warnings(action="ignore"):  # They are about parameters of no use here.
        visu = _parameters(reconstruction / "visu_pars")
        check_size(path, (*_numbers(visu, "VisuCoreSize"), *_numbers(visu, "VisuCoreFrameCount")))
        from brukerapi.dataset import Dataset

        dataset = Dataset(reconstruction / "2dseq")
        if len(dataset.slice_packages_index()) > 1:
            raise InputError(f"{path}: it has several slice packages. Split them into scans.")
        values = _as_frames(path, dataset.data, list(map(str, dataset.dim_type)))
        placement = from_patient_space(dataset.affine)
    method = reconstruction.resolve().parents[1] / "method"
    header = _read_method(method) if method.is_file() else Header()
    in_hz = "Hz" in _text(visu, "VisuCoreDataUnits")
    return Image(values, placement, replace(header, value_unit="hz" if in_hz else None))


def read_header(path: Path, part: str | None) -> Header:
    """Read the header of a scan, or of a `method` file, whose `part` is the offsets' key."""
    return _read_method(path, part) if path.name == "method" else read(path, part).header


def _as_frames(path: Path, data: Any, axes: list[str]) -> Any:
    """Reshape to (x, y, z, frames), with the frames in the order of the scanner's loops."""
    data = np.abs(data) if np.iscomplexobj(data) else data
    loops = [name for name, length in zip(axes, data.shape, strict=True) if length > 1]
    if "FG_ECHO" in loops:
        raise InputError(f"{path}: the scan has several echoes. Reconstruct one.")
    if "FG_COIL" in loops:  # The root sum of squares, as ParaVision itself combines coils.
        data = np.linalg.norm(data, axis=axes.index("FG_COIL"), keepdims=True)
    if axes[2:3] != ["spatial"]:
        data = (
            np.moveaxis(data, axes.index("FG_SLICE"), 2) if "FG_SLICE" in axes else data[:, :, None]
        )
    return data.reshape(*data.shape[:3], -1, order="F")


def _read_method(path: Path, key: str | None = None) -> Header:
    """Read a `method` file. Without a `key`, it has offsets only if the usual keys agree."""
    with parsing(path, "a Bruker parameter file"):
        method = _parameters(path)
        header = replace(_saturation(method), frequency_mhz=_first(method, "PVM_FrqWork"))
        if key is not None and key not in list(method.keys()):
            raise InputError(f"{path}: there is no '{key}'. {suggest(key, method.keys())}")
        lists = {_offsets(method, name) for name in ([key] if key else _usual_keys(method))}
        if len(lists) != 1:
            return header
        ((offsets, unit),) = lists
        m0_hz = _numbers(method, "M0Offset") if unit == "hz" else ()
        if _lacks_reference(method, len(offsets)) and unit:
            reference = M0_LISTED_PPM * (header.frequency_mhz or 1 if unit == "hz" else 1)
            return replace(header, offsets=(reference, *offsets), offset_unit=unit, m0_frames=(1,))
    # A custom key, which counts only if it marks the outermost frames.
    is_m0 = [abs(offset) in m0_hz and abs(offset) == max(map(abs, offsets)) for offset in offsets]
    m0_frames = tuple(number for number, m0 in enumerate(is_m0, 1) if m0)
    return replace(header, offsets=offsets, offset_unit=unit, m0_frames=m0_frames)


def _saturation(method: Any) -> Header:
    """Read B1 and the timing from the saturation module that is switched on."""
    for module, keys in _MODULES.items():
        if _text(method, f"{module}OnOff") == "On":
            b1_ut, n_pulses, *times_ms = (_first(method, module + key) for key in keys)
            pulse_s, gap_s = (None if ms is None else round(ms / 1000, 9) for ms in times_ms)
            saturation_s = train_length_s(n_pulses, pulse_s, gap_s)
            return Header(b1_ut=b1_ut, pulse_s=pulse_s, saturation_s=saturation_s)
    return Header()


def _lacks_reference(method: Any, n_offsets: int) -> bool:
    """Tell whether the scan starts with an unsaturated frame that its list does not count."""
    module, reference = (_text(method, f"PVM_SatTrans{key}") for key in ("OnOff", "RefScan"))
    is_counted = _numbers(method, "PVM_SatTransRepetitions") == (n_offsets,)
    return reference == "On" and module != "Off" and not is_counted


def _usual_keys(method: Any) -> list[str]:
    """Return the keys that list offsets, but not the stale list of a module that is off."""
    off = tuple(module for module in _MODULES if _text(method, f"{module}OnOff") == "Off")
    return [k for k in _OFFSET_KEYS if len(set(_numbers(method, k))) > 1 and not k.startswith(off)]


def _offsets(method: Any, key: str) -> tuple[tuple[float, ...], str | None]:
    unit = "hz" if key in _OFFSET_KEYS else None
    if key == _SAT_TRANS and "ppm" in _text(method, "PVM_SatTransFreqUnit").lower():
        unit = "ppm"
    return _numbers(method, key), unit


def _parameters(path: Path) -> Any:
    require_extra("bruker", "reading Bruker scans", "brukerapi")
    from brukerapi.jcampdx import JCAMPDX

    check_text_size(path)
    return JCAMPDX(path)


def _text(parameters: Any, key: str) -> str:
    return str(parameters.get_value(key)) if key in list(parameters.keys()) else ""


def _first(parameters: Any, key: str) -> float | None:
    """Return a parameter's first value. That of a pulse is its length in ms."""
    if key not in list(parameters.keys()):
        return None
    return next(map(float, np.ravel(np.array(parameters.get_value(key), dtype=object))), None)


def _numbers(parameters: Any, key: str) -> tuple[float, ...]:
    if key not in list(parameters.keys()):
        return ()
    return tuple(np.ravel(parameters.get_value(key)).astype(float).tolist())
