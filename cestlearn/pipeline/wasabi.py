"""`wasabi`: B0 and B1 maps from a WASABI series."""

import torch

from cestlearn.core.cautions import collect_cautions
from cestlearn.core.errors import about
from cestlearn.core.scan import B0_SHIFT, ParameterMaps
from cestlearn.core.status import Status, blank_failed, flag
from cestlearn.evaluation.quality import FrameSummary, Quality
from cestlearn.io.output_folders import REPORT, Outcome, results_folder
from cestlearn.io.replacing import Scope
from cestlearn.io.scans import paths_of
from cestlearn.io.writers import write_maps
from cestlearn.pipeline.arguments import ScanRequest
from cestlearn.pipeline.conventional import check_failures
from cestlearn.pipeline.loading import read_scan, wasabi_pulse
from cestlearn.pipeline.scans import one_subject
from cestlearn.preprocessing.masking import mask_from_brightness
from cestlearn.preprocessing.wasabi import fit_wasabi
from cestlearn.report.fields import field_table, write_field_report
from cestlearn.settings.scans import Output


def run(request: ScanRequest, output: Output) -> Outcome:
    """Fit a WASABI series, and write its B0 and B1 maps with a report."""
    files, reading = one_subject(request), request.reading
    config = {"subjects": [files.to_dict()], "reading": reading.model_dump(mode="json")}
    scope = Scope(lambda: paths_of([files.to_dict()]))
    with (
        collect_cautions() as cautions,
        results_folder(output, "wasabi", config, cautions, scope) as folder,
    ):
        # Its bands of light and dark would pass for motion.
        as_acquired = reading.model_copy(update={"normalisation": "none"})
        scan = read_scan(files, as_acquired, lambda images, _: mask_from_brightness(images))
        (series,) = scan.series
        with about(series.source):
            pulse = wasabi_pulse(series.header, reading)
            fields = fit_wasabi(series.signal, series.offsets_ppm, pulse)
        status = torch.zeros(scan.grid.n_voxels, dtype=torch.uint8)
        status = flag(status, fields.shift_ppm.isnan(), Status.BAD_FIELD_MAP)
        values = torch.column_stack([fields.shift_ppm, fields.relative_b1, fields.r_squared])
        maps = ParameterMaps(
            (B0_SHIFT, "b1_map", "r_squared"), blank_failed(values, status), status
        )
        write_maps(folder, maps, scan.grid)
        signal = series.signal.nanmean(dim=0)
        frames = FrameSummary(None, series.offsets_ppm, signal / signal.max(), ())
        assert scan.provenance.backdrop is not None
        quality = Quality(
            scan.subject,
            scan.grid,
            scan.provenance.backdrop,
            maps.by_name,
            status,
            {},
            [frames],
            (),
        )
        check_failures(status)
        fit = (
            f"WASABI fit for {pulse.b1_ut:.3g} µT and {1000 * pulse.duration_s:g} ms, at "
            f"{pulse.frequency_mhz:g} MHz"
        )
        steps = [*scan.provenance.steps, fit]
        write_field_report(folder / REPORT, maps, quality, steps, cautions)
    return Outcome(fit, field_table(maps), output.out / REPORT)
