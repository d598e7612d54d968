"""Leave a scan's bad frames out, or fill them in for a model that needs every frame."""

from dataclasses import replace
from typing import TypeVar

from cestlearn.core.cautions import caution
from cestlearn.core.errors import about
from cestlearn.core.scan import Grid, Scan, Series
from cestlearn.pipeline.levels import SeriesImages
from cestlearn.preprocessing.bad_repeats import bad_in_repeats
from cestlearn.preprocessing.filling import fill_frames
from cestlearn.preprocessing.screening import screen_frames
from cestlearn.settings.scans import Reading

AnyScan = TypeVar("AnyScan", bound=Scan)


def screen_scan(scan: AnyScan, reading: Reading, fill: bool = False) -> AnyScan:
    """Return the scan without its clearly bad frames, and refuse a list that does not fit them.

    With `fill`, such a frame is interpolated from its neighbours. A shortened series has too few
    frames to judge, and a model's outlier map watches over it.
    """
    screened, steps, m0_images = list[Series](), [], scan.provenance.m0_images
    for series in scan.series:
        faults = {}
        if series.short_scan is None:
            with about(series.source):
                faults = screen_frames(
                    series,
                    reading.normalisation,
                    reading.m0_frames,
                    frame_check=reading.frame_check,
                    order_check=reading.order_check,
                )
                if fill and faults:
                    series = fill_frames(series, list(faults), reading.m0_frames)
                elif faults:
                    series = replace(series, skipped=tuple(sorted({*series.skipped, *faults})))
        if not screened:
            m0_images = {n: image for n, image in m0_images.items() if n not in faults} or m0_images
        screened.append(series)
        level = f" of {series.b1_ut:g} µT" if len(scan.series) > 1 else ""
        for number, fault in faults.items():
            frame = f"Frame {number}{level} ({float(series.offsets_ppm[number - 1]):.4g} ppm)"
            action = "filled in from its neighbours" if fill else "left out"
            steps.append(f"{frame} {fault}, and is {action}")
            caution(f"{steps[-1]}. To keep it, use `frame_check=False`.")
    provenance = replace(
        scan.provenance, steps=[*scan.provenance.steps, *steps], m0_images=m0_images
    )
    return replace(scan, series=tuple(screened), provenance=provenance)


def without_bad_repeats(level: SeriesImages, grid: Grid, steps: list[str]) -> SeriesImages:
    """Replace each frame that is bad in one repeat by the mean of the others, and add the steps."""
    stack, n_frames = level.stack, len(level.stack.offsets_ppm)
    if stack.n_repeats == 1:
        return level
    offsets_ppm = stack.offsets_ppm.repeat(stack.n_repeats)
    bad = bad_in_repeats(Series(stack.source, grid.rows_of(stack.images), offsets_ppm), n_frames)
    if not bad:
        return level
    repeats = stack.images.unflatten(3, (-1, n_frames)).clone()
    for repeat, frame in bad:
        sound = [other for other in range(stack.n_repeats) if (other, frame) not in bad]
        repeats[..., repeat, frame] = repeats[..., sound, frame].mean(dim=3)
        steps.append(
            f"Frame {frame + 1} ({float(offsets_ppm[frame]):.4g} ppm) of repeat "
            f"{level.numbers[repeat] + 1} stands out from the other repeats, and is left out"
        )
    return replace(level, stack=replace(stack, images=repeats.flatten(3)))
