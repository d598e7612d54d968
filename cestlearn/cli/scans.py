"""The commands that take ordinary arguments: `fit`, `predict`, `export` and `simulate`."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from cestlearn.cli.imports import without_garbage_collection
from cestlearn.cli.inputs import (
    add_output_arguments,
    add_scan_arguments,
    settings_from,
    source_from,
)
from cestlearn.core.errors import InputError
from cestlearn.settings.data_sources import PROTOCOL_DEFAULTS, SimulatedData
from cestlearn.settings.experiments import Export
from cestlearn.settings.scans import Contrasts, FitReading, FitSettings, Output, Predicting, Reading

if TYPE_CHECKING:
    from cestlearn.io.output_folders import Outcome

_POOLS_HELP = "five_pool_7t (default), five_pool_kale, four_pool_3t, or a YAML pool file"


def add_commands(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    summary = "fit Lorentzian maps to scans"
    fit = add_parser("fit", help=summary, description=summary)
    add_scan_arguments(fit)
    group = fit.add_argument_group("corrections and fit")
    group.add_argument("--pools", metavar="NAME|FILE", help=_POOLS_HELP)
    group.add_argument(
        "--method",
        metavar="M",
        help="voxelwise (default), kale, kale_groupwise, ideal, or robust for noisy scans",
    )
    group.add_argument(
        "--b0-map",
        action="append",
        metavar="F",
        help="B0 shift in ppm; default: from the water dip",
    )
    group.add_argument("--wassr", metavar="F", help="a WASSR series, to map B0 from")
    group.add_argument("--wassr-offsets", metavar="FILE", help="one offset per WASSR frame")
    group.add_argument(
        "--skip-frames", type=int, nargs="+", metavar="N", help="to leave out, counted from 1"
    )
    for field in ("b0", "b1"):
        group.add_argument(
            f"--no-{field}-correction", dest=f"{field}_correction", action="store_false"
        )
    group.add_argument("--pca", metavar="N|median|off", help="PCA denoising; default: off")
    group.add_argument("--target-b1-ut", type=float, metavar="B1", help="default: the mean level")
    group.add_argument(
        "--resample-ppm", type=float, metavar="STEP", help="a regular grid of offsets; default: off"
    )
    group.add_argument("--backend", metavar="B", help="auto (default), numba or torch")
    group.add_argument("--device", metavar="D", help="cpu (default), cuda, cuda:N or mps")
    _add_kale_and_contrast_arguments(fit)
    fit.set_defaults(handler=_fit)

    summary = "apply a trained model to scans"
    predict = add_parser("predict", help=summary, description=summary)
    _add_model_arguments(predict)
    add_scan_arguments(predict)
    predict.add_argument("--device", metavar="D", help="cpu (default), cuda or cuda:N")
    predict.set_defaults(handler=_predict)

    summary = "write a model's offset lists for the scanner, and its coefficients or ONNX file"
    export = add_parser("export", help=summary, description=summary)
    _add_model_arguments(export)
    export.add_argument("--onnx", action="store_true", help="also write model.onnx")
    export.add_argument("--offset-unit", type=str.lower, metavar="ppm|hz", help="default: ppm")
    export.add_argument("--frequency-mhz", type=float, metavar="F", help="the scanner's, for Hz")
    add_output_arguments(export)
    export.set_defaults(handler=_export)

    summary = "write a simulated cohort with its truth maps"
    simulate = add_parser("simulate", help=summary, description=summary)
    simulate.add_argument(
        "--protocol", metavar="P", help="human_7t (default), human_3t, deepcest_3t or rat_7t"
    )
    simulate.add_argument("--n-healthy", type=int, metavar="N", help="default: 6")
    simulate.add_argument("--n-tumour", type=int, metavar="N", help="default: 1")
    simulate.add_argument("--n-stroke", type=int, metavar="N", help="default: 0")
    simulate.add_argument(
        "--n-pool-lesions",
        type=int,
        metavar="N",
        help="patients with four lesions that each change one pool; default: 0",
    )
    simulate.add_argument(
        "--stroke-share", type=float, metavar="S", help="of the mask; default: 0.01"
    )
    simulate.add_argument("--shape", type=int, nargs=3, metavar="N", help="default: the protocol's")
    simulate.add_argument("--noise", type=float, metavar="SD", help="share of M0; default: 0.005")
    simulate.add_argument("--seed", type=int, default=0, help="default: 0")
    simulate.add_argument(
        "--pools", metavar="NAME|FILE", help="for the truth; default: the protocol's"
    )
    add_output_arguments(simulate)
    simulate.set_defaults(handler=_simulate)


def _add_kale_and_contrast_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "KALE's clustering", "By default R_S and R_N follow from the image."
    )
    group.add_argument("--k", type=int, help="parts of each split; default: 3")
    group.add_argument(
        "--r-s",
        type=float,
        metavar="R",
        help="the paper's R_S, such as 76: larger gives more clusters",
    )
    group.add_argument(
        "--r-n",
        type=float,
        metavar="R",
        help="the paper's R_N, such as 13: larger gives more clusters",
    )
    group.add_argument("--seed", type=int, help="default: 0")
    group = parser.add_argument_group("contrasts and regions")
    group.add_argument(
        "--contrast-ppm",
        type=float,
        nargs="+",
        metavar="PPM",
        help="offsets of the Lorentzian difference and MTRasym maps; default: 3.5 -3.5",
    )
    group.add_argument(
        "--ld-spectra", action="store_true", help="write the Lorentzian difference at every offset"
    )
    group.add_argument("--t1-map", metavar="F", help="in s or ms, for AREX")
    group.add_argument("--labels", metavar="F", help="whole numbers, for regions.csv")


def _add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a run folder or a model file")
    parser.add_argument("--module", metavar="FILE.py:Class", help="if the network is your own")


def _fit(options: argparse.Namespace) -> Iterator["Outcome"]:
    reading, output = settings_from(FitReading, options), settings_from(Output, options)
    targets = settings_from(FitSettings, options, b1_ut="target_b1_ut")
    for name in ("b0_map", "wassr"):
        if getattr(options, name) and not targets.b0_correction:
            flag = name.replace("_", "-")
            raise InputError(f"--no-b0-correction would ignore --{flag}. Drop one of them.")
    if targets.method == "robust" and (targets.pca or targets.resample_ppm):
        raise InputError("robust has to see the noise, so drop --pca and --resample-ppm.")
    clustering = (options.k, options.r_s, options.r_n)
    if any(clustering) and not targets.method.startswith("kale"):
        raise InputError("--k, --r-s and --r-n need --method kale or kale_groupwise.")
    wanted = settings_from(Contrasts, options)
    source = source_from(options)
    with without_garbage_collection():
        from cestlearn.pipeline import fit

    yield fit.run(source, reading, targets, wanted, output)


def _predict(options: argparse.Namespace) -> Iterator["Outcome"]:
    reading, output = settings_from(Reading, options), settings_from(Output, options)
    source, device = source_from(options), settings_from(Predicting, options).device
    with without_garbage_collection():
        from cestlearn.pipeline import predict

    yield predict.run(options.model, source, reading, output, options.module, device)


def _export(options: argparse.Namespace) -> Iterator["Outcome"]:
    settings = settings_from(Export, options)
    with without_garbage_collection():
        from cestlearn.experiments import export

    yield export.run(options.model, settings, options.module)


def _simulate(options: argparse.Namespace) -> Iterator["Outcome"]:
    data, output = settings_from(SimulatedData, options), settings_from(Output, options)
    if options.seed < 0:
        raise InputError(f"--seed is {options.seed}. Give 0 or more.")
    with without_garbage_collection():
        from cestlearn.experiments import simulate

    yield simulate.run(
        data, options.seed, options.pools or PROTOCOL_DEFAULTS[data.protocol][1], output
    )
