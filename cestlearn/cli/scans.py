"""The commands that take ordinary options: those for scans, and `export` and `simulate`.

Each validates its keywords as the Python function does, before it imports torch.
"""

import argparse
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cestlearn.cli.imports import without_garbage_collection
from cestlearn.cli.options import add_options, formats_help
from cestlearn.cli.plugins import load_plugins
from cestlearn.core.cautions import collect_cautions
from cestlearn.core.errors import CestlearnError
from cestlearn.io.output_folders import Outcome
from cestlearn.io.read_ahead import reading_ahead
from cestlearn.io.sources import split_source
from cestlearn.io.subjects import read_scans
from cestlearn.pipeline.arguments import ScanRequest, parse_fit, parse_predict, parse_scan
from cestlearn.settings.data_sources import Simulation
from cestlearn.settings.scans import Export, FitSettings, Jobs, Output, Predicting, Reading
from cestlearn.settings.validation import take_settings

if TYPE_CHECKING:
    from cestlearn.pipeline.workers import Spreading

_SERIES = "offsets offset_unit frequency_mhz override_header repeats"
_LEVELS = f"{_SERIES} m0 m0_frames b1_ut"
_PULSE = "wasabi_b1_ut wasabi_pulse_ms"
_SCAN = f"table {_LEVELS} mask normalisation frame_check order_check motion_correction mask_frame"
_SCAN += f" b1_map b1_map_unit b1_readout_map wasabi wasabi_offsets {_PULSE}"
_CORRECTIONS = "b0_map b0_map_unit wassr wassr_offsets skip_frames b0_correction b1_correction"
_FIT = "pca target_b1_ut resample_ppm backend device"
_COHORT = "protocol n_healthy n_tumour n_stroke n_pool_lesions stroke_share shape noise seed pools"
_COHORT += " mt_shape"


def add_commands(add_command: Callable[..., argparse.ArgumentParser]) -> None:
    """Add the commands. `add_command` takes a name, a summary and the function that runs it."""
    fit = add_command("fit", "fit Lorentzian maps to scans", _fit)
    _add_scan(fit, "*", _SCAN)
    group = fit.add_argument_group("corrections and fit")
    add_options(group, f"pools method saturation_s t1_s {_CORRECTIONS} {_FIT}", FitSettings)
    text = "By default R_S and R_N follow from the image."
    add_options(fit.add_argument_group("KALE's clustering", text), "k r_s r_n seed", FitSettings)
    group = fit.add_argument_group("contrasts, spectra and regions")
    add_options(group, "contrast_ppm ld_spectra save_spectra t1_map labels")
    _add_jobs(fit)

    predict = add_command("predict", "apply a trained model to scans", _predict)
    _add_model(predict)
    _add_scan(predict, "*", _SCAN)
    add_options(predict, "labels device", Predicting)
    _add_jobs(predict)

    summary = "write a model's offset lists for the scanner, and its coefficients or ONNX file"
    _add_model(export := add_command("export", summary, _export))
    add_options(export, "onnx offset_unit frequency_mhz", Export)
    _add_output(export)

    simulate = add_command("simulate", "write a simulated cohort with its truth maps", _simulate)
    add_options(simulate, _COHORT, Simulation)
    _add_output(simulate)

    summary = "show what is understood of a scan, and what is missing"
    _add_scan(add_command("inspect", summary, _inspect), "*", _SCAN, needs_out=False)
    summary = "write a scan as NIfTI, with a JSON sidecar that has its offsets"
    _add_scan(add_command("convert", summary, _convert), "+", _LEVELS)
    wasabi = add_command("wasabi", "map B0 and B1 from a WASABI series", _wasabi)
    _add_scan(wasabi, 1, f"{_SERIES} mask {_PULSE}")


def _add_output(parser: argparse.ArgumentParser, required: bool = True) -> None:
    add_options(parser, "out", required=required)
    add_options(parser, "overwrite")


def _add_scan(
    parser: argparse.ArgumentParser, n_series: str | int, names: str, needs_out: bool = True
) -> None:
    parser.add_argument("images", nargs=n_series, metavar="IMAGES", help="one series per B1 level")
    _add_output(parser, needs_out)
    add_options(parser.add_argument_group("input", formats_help()), names, Reading)


def _add_jobs(parser: argparse.ArgumentParser) -> None:
    text = "Repeat a command to go on with the scans that it has not finished."
    add_options(parser.add_argument_group("large tables", text), "jobs launcher")


def _add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a run folder or a model file")
    add_options(parser, "module")


def _fit(images: list[str], save_spectra: bool | None, **keywords: Any) -> Iterable[Outcome]:
    output, jobs = take_settings(Output, keywords), take_settings(Jobs, keywords)
    request = parse_fit(images or None, keywords)
    with reading_ahead(_first_images(request.scans, jobs)):
        with without_garbage_collection():
            spreading = _spreading(jobs, request.settings.device)
            from cestlearn.pipeline.fit import fit_job

        return [fit_job(request).write(output, bool(save_spectra), spreading)]


def _predict(model: Path, images: list[str], **keywords: Any) -> Iterable[Outcome]:
    output, jobs = take_settings(Output, keywords), take_settings(Jobs, keywords)
    request, settings = parse_predict(images or None, keywords)
    with reading_ahead(_first_images(request, jobs)):
        with without_garbage_collection():
            spreading = _spreading(jobs, settings.device)
            from cestlearn.pipeline.predict import predict_job

        return [predict_job(model, request, settings).write(output, spreading=spreading)]


def _first_images(request: ScanRequest, jobs: Jobs) -> list[Path]:
    """Return the images that this process will read first. The job will name any fault."""
    if not (jobs.launcher or (jobs.jobs or 1) > 1):
        with suppress(CestlearnError, OSError), collect_cautions(silent=True):
            first = read_scans(source)[0] if isinstance(source := request.source, Path) else source
            return [split_source(str(series.images))[0] for series in first.series]
    return []


def _spreading(jobs: Jobs, device: str) -> "Spreading":
    launch = None
    if jobs.launcher:
        from cestlearn.cli.launching import scan_launcher

        launch = scan_launcher(*jobs.launcher)
    elif device != "cpu":  # Refuse it once, and not for each scan.
        from cestlearn.pipeline.conventional import available_device

        available_device(device)
    from cestlearn.pipeline.workers import Spreading

    return Spreading(jobs.jobs, launch, device != "cpu", load_plugins)


def _export(model: Path, module: str | None, **keywords: Any) -> Iterable[Outcome]:
    settings = take_settings(Export, keywords)
    with without_garbage_collection():
        from cestlearn.experiments import export

    return [export.run(model, settings, module)]


def _simulate(**keywords: Any) -> Iterable[Outcome]:
    output, settings = take_settings(Output, keywords), take_settings(Simulation, keywords)
    with without_garbage_collection():
        from cestlearn.experiments import simulate

    return [simulate.run(settings, output)]


def _inspect(images: list[str], **keywords: Any) -> Iterable[Outcome]:
    given = {name: keywords.pop(name) for name in Output.model_fields}
    output = take_settings(Output, given) if given["out"] else None
    request = parse_scan(images or None, keywords, Reading)
    with without_garbage_collection():
        from cestlearn.pipeline import inspection

    return inspection.run(request, output)


def _convert(images: list[str], **keywords: Any) -> Iterable[Outcome]:
    output, request = take_settings(Output, keywords), parse_scan(images, keywords, Reading)
    with without_garbage_collection():
        from cestlearn.pipeline import convert

    return [convert.run(request, output)]


def _wasabi(images: list[str], **keywords: Any) -> Iterable[Outcome]:
    output, request = take_settings(Output, keywords), parse_scan(images, keywords, Reading)
    with without_garbage_collection():
        from cestlearn.pipeline import wasabi

    return [wasabi.run(request, output)]
