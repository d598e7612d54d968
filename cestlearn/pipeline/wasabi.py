"""`wasabi`: B0 and B1 maps from a WASABI series."""

import torch

from cestlearn.core.cautions import collect_cautions
from cestlearn.core.errors import InputError, about
from cestlearn.core.map_names import B0_SHIFT
from cestlearn.core.scan import Grid, ParameterMaps, Series
from cestlearn.core.status import Status, blank_failed, flag
from cestlearn.evaluation.quality import FrameSummary, Quality
from cestlearn.io.maps import read_mask
from cestlearn.io.output_folders import REPORT, Outcome, results_folder
from cestlearn.io.replacing import Scope
from cestlearn.io.scans import paths_of
from cestlearn.io.writers import write_maps
from cestlearn.pipeline.arguments import ScanRequest
from cestlearn.pipeline.conventional import check_failures
from cestlearn.pipeline.levels import read_levels
from cestlearn.pipeline.scans import one_subject
from cestlearn.preprocessing.masking import mask_from_brightness
from cestlearn.preprocessing.wasabi import map_fields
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
        # No motion is looked for, as the series' bands of light and dark would pass for it.
        space, levels, steps = read_levels(files, reading, one_reading=False)
        stack, images = levels[0].stack, levels[0].averaged[0]
        if len(levels) > 1:
            raise InputError(f"{stack.source}: WASABI has one B1 level. Give its own sequence.")
        if files.mask is None:
            with about(stack.source):
                grid = Grid(mask_from_brightness(images), space.placement)
            steps.append("Mask made from the signal")
        else:
            grid = Grid(read_mask(files.mask, space), space.placement)
        series = Series(stack.source, grid.rows_of(images), stack.offsets_ppm, header=stack.header)
        fields, fit = map_fields(series, grid, reading)
        status = torch.zeros(grid.n_voxels, dtype=torch.uint8)
        status = flag(status, fields.shift_ppm.isnan(), Status.BAD_FIELD_MAP)
        values = torch.column_stack([fields.shift_ppm, fields.relative_b1, fields.r_squared])
        maps = ParameterMaps(
            (B0_SHIFT, "b1_map", "r_squared"), blank_failed(values, status), status
        )
        write_maps(folder, maps, grid)
        signal = series.signal.nanmean(dim=0)
        frames = FrameSummary(None, series.offsets_ppm, signal / signal.max(), ())
        backdrop = images[..., int(series.offsets_ppm.abs().argmax())]
        quality = Quality(files.subject, grid, backdrop, maps.by_name, status, {}, [frames], ())
        check_failures(status)
        steps = [*dict.fromkeys(space.steps), *steps, fit]
        write_field_report(folder / REPORT, maps, quality, steps, cautions)
    return Outcome(fit, field_table(maps), output.out / REPORT)
