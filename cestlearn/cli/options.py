"""The commands' options. Each is a Python keyword, and its default comes from the settings."""

import argparse
import ast
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from cestlearn.io.formats import list_formats
from cestlearn.physics.presets import PRESETS
from cestlearn.settings.data_sources import PROTOCOL_DEFAULTS
from cestlearn.settings.fields import Settings
from cestlearn.settings.fit_methods import BACKENDS, FIT_METHODS
from cestlearn.settings.scans import CONTRAST_PPM

_FLAG = {"action": "store_true", "default": None}
_OFF = {"action": "store_false", "default": None}
_BY_LEVEL = {"action": "append", "metavar": "F"}
_FILE, _COUNT = {"metavar": "F"}, {"type": int, "metavar": "N"}
_FROM_HEADER = "default: from its .seq file or sidecar"


def _number(metavar: str, **more: Any) -> dict[str, Any]:
    return {"type": float, "metavar": metavar, **more}


def _options() -> dict[str, tuple[str, dict[str, Any]]]:
    """Return each keyword's help and its arguments for argparse. Plugins may have added choices."""
    contrasts = " ".join(map(str, CONTRAST_PPM))
    return {
        "table": ("a subjects table, instead of IMAGES", {"metavar": "CSV"}),
        "out": ("a new or empty folder for the results", {"metavar": "DIR"}),
        "overwrite": ("replace earlier results in DIR", _FLAG),
        "jobs": (
            "the number of processes, or of the launcher's jobs; default: as many as save time",
            _COUNT,
        ),
        "launcher": (
            "run the scans as jobs, as in: submitit_slurm partition=cpu mem_gb=8 timeout_min=30",
            {"nargs": "+", "metavar": ("NAME", "KEY=VALUE")},
        ),
        "offsets": (
            "one per frame: a list, a Pulseq .seq file or JSON; default: the images' own",
            _BY_LEVEL,
        ),
        "offset_unit": (
            "the unit of a list that does not state it; for a .seq file made for another "
            "frequency, hz if the scanner played that very file, and ppm if it was made again",
            {"metavar": "ppm|hz"},
        ),
        "frequency_mhz": ("the scanner's frequency, to convert Hz and choose pools", _number("F")),
        "override_header": (
            "use offsets, a frequency, a B1 or a map's unit that contradict the header",
            _FLAG,
        ),
        "b0_map_unit": ("default: its sidecar's, or ppm", {"metavar": "ppm|hz"}),
        "b1_map_unit": ("default: its sidecar's, or relative", {"metavar": "relative|percent|uT"}),
        "repeats": (
            "average, each, or the numbers of the repeats to average; put it after IMAGES",
            {"nargs": "+", "metavar": "WHICH"},
        ),
        "m0": ("one M0 image, or one per frame", _BY_LEVEL),
        "m0_frames": (
            "M0 frames, counted from 1, besides those at 150 ppm or more",
            _COUNT | {"nargs": "+"},
        ),
        "b1_ut": ("each series' nominal B1 in µT", _number("B1", nargs="+")),
        "mask": ("the voxels to map; default: made from the signal", _FILE),
        "normalisation": ("auto (by M0), baseline (by ±100 ppm) or none", {"metavar": "HOW"}),
        "motion_correction": ("measure motion, but do not correct it", _OFF),
        "mask_frame": (
            "the frame on which your mask, labels and maps were made, if the subject moved; "
            "default: found from the images",
            _COUNT,
        ),
        "frame_check": ("keep frames that look bad", _OFF),
        "order_check": ("accept a list that looks out of step or mirrored", _OFF),
        "b1_map": ("a map of the saturation's B1, with 1 for nominal", _FILE),
        "b1_readout_map": ("a map of the readout's relative B1, for trained models", _FILE),
        "wasabi": ("a WASABI series, to map B0 and B1 from", _FILE),
        "wasabi_offsets": ("one offset per WASABI frame", _FILE),
        "wasabi_b1_ut": (_FROM_HEADER, _number("B1")),
        "wasabi_pulse_ms": (_FROM_HEADER, _number("MS")),
        "pools": (
            f"auto, none, {', '.join(PRESETS)}, plof_brain, plof_muscle, a YAML pool file, or your "
            "signal model as FILE.py:Class",
            {"metavar": "NAME|FILE"},
        ),
        "method": (", ".join(FIT_METHODS), {"metavar": "M"}),
        "saturation_s": ("the saturation time; default: from the header", _number("S")),
        "t1_s": ("one T1 of water for the whole scan, instead of a T1 map", _number("S")),
        "b0_map": ("a map of the B0 shift; default: from the water dip", _BY_LEVEL),
        "wassr": ("a WASSR series, to map B0 from", _FILE),
        "wassr_offsets": ("one offset per WASSR frame", _FILE),
        "skip_frames": ("frames to leave out, counted from 1", _COUNT | {"nargs": "+"}),
        "b0_correction": ("do not correct the spectra for B0 shifts", _OFF),
        "b1_correction": ("ignore the B1 map", _OFF),
        "pca": (
            "denoise by PCA first, with N components or as many as the median criterion finds",
            {"metavar": "N|median|off"},
        ),
        "target_b1_ut": ("the B1 to correct to; default: the mean level", _number("B1")),
        "resample_ppm": ("fit on a regular grid of offsets", _number("STEP")),
        "backend": (", ".join(BACKENDS), {"metavar": "B"}),
        "device": ("cpu, cuda or cuda:N, and for a fit also mps", {"metavar": "D"}),
        "k": ("the number of parts into which each cluster is split", _COUNT),
        "r_s": ("the KALE paper's R_S, such as 76: larger gives more clusters", _number("R")),
        "r_n": ("the KALE paper's R_N, such as 13: larger gives more clusters", _number("R")),
        "seed": ("the seed of the random numbers", _COUNT),
        "contrast_ppm": (
            f"offsets of the Lorentzian difference and MTRasym; default: {contrasts}",
            _number("PPM", nargs="+"),
        ),
        "ld_spectra": ("write the Lorentzian difference at every offset", _FLAG),
        "save_spectra": ("write the corrected and the fitted spectra", _FLAG),
        "t1_map": ("a map of T1 in s or ms, for AREX and for signal models that need it", _FILE),
        "labels": (
            "an image of whole numbers that mark regions; a .tsv file beside it can name them",
            _FILE,
        ),
        "module": ("the class, if the network is your own", {"metavar": "FILE.py:Class"}),
        "onnx": ("also write model.onnx", _FLAG),
        "protocol": (", ".join(PROTOCOL_DEFAULTS), {"metavar": "P"}),
        "n_healthy": ("healthy subjects", _COUNT),
        "n_tumour": ("patients with a tumour", _COUNT),
        "n_stroke": ("patients with a stroke", _COUNT),
        "n_pool_lesions": ("patients with four lesions that each change one pool", _COUNT),
        "stroke_share": ("the stroke's share of the mask", _number("S")),
        "shape": ("the images' size; default: the protocol's", _COUNT | {"nargs": 3}),
        "noise": ("the noise as a share of M0", _number("SD")),
        "mt_shape": ("the line of MT: lorentzian or super_lorentzian", {"metavar": "SHAPE"}),
    }


def add_options(
    group: argparse._ActionsContainer, names: str, *schemas: type[Settings], required: bool = False
) -> None:
    """Add the options of the keywords `names`. Their help gives the defaults of `schemas`."""
    options = _options()
    defaults = {name: f.default for schema in schemas for name, f in schema.model_fields.items()}
    for name in names.split():
        text, arguments = options[name]
        if type(defaults.get(name)) in (int, float, str):
            text += f"; default: {defaults[name]}"
        flag = _flag(f"no_{name}" if arguments is _OFF else name)
        group.add_argument(flag, dest=name, help=text, required=required, **arguments)


def formats_help() -> str:
    """Say which files the commands read."""
    return (
        f"Images can be {list_formats()}. FOLDER:15 chooses a DICOM series, and file.mat:Name a "
        "variable. With several B1 levels, give --offsets and --m0 once for all, or once for each."
    )


def as_option(name: str, value: object) -> str:
    """Spell a keyword, or a keyword with its value, as an option of `fit` and its like."""
    if value is None or isinstance(value, bool):
        return _flag(f"no_{name}" if value is False else name)
    return " ".join([_flag(name), *map(str, value if isinstance(value, list) else [value])])


def respell(text: str, known: Collection[str], spell: Callable[[str, object], str]) -> str:
    """Spell each `keyword` or `keyword=value` in a message as the command takes it."""

    def replace(found: re.Match[str]) -> str:
        with suppress(ValueError, SyntaxError):
            if found[1] in known:
                return spell(found[1], found[2] and ast.literal_eval(found[2]))
        return found[0]

    return re.sub(r"`(\w+)(?:=([^`]+))?`", replace, text)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
