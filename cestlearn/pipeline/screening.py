"""Leave a scan's bad frames out, or fill them in for a model that needs every frame."""

from dataclasses import replace
from typing import TypeVar

from cestlearn.core.cautions import caution
from cestlearn.core.errors import about
from cestlearn.core.scan import Scan
from cestlearn.preprocessing.filling import fill_frames
from cestlearn.preprocessing.screening import screen_frames
from cestlearn.settings.scans import Reading

AnyScan = TypeVar("AnyScan", bound=Scan)


def screen_scan(scan: AnyScan, reading: Reading, fill: bool = False) -> AnyScan:
    """Return the scan without its clearly bad frames, and refuse a list that does not fit them.

    With `fill`, such a frame is interpolated from its neighbours. A shortened series has too few
    frames to judge, and a model's outlier map watches over it.
    """
    screened, steps = [], []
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
        screened.append(series)
        level = f" of {series.b1_ut:g} µT" if len(scan.series) > 1 else ""
        for number, fault in faults.items():
            frame = f"Frame {number}{level} ({float(series.offsets_ppm[number - 1]):.4g} ppm)"
            action = "filled in from its neighbours" if fill else "left out"
            steps.append(f"{frame} {fault}, and is {action}")
            caution(f"{steps[-1]}. To keep it, use `frame_check=False`.")
    provenance = replace(scan.provenance, steps=[*scan.provenance.steps, *steps])
    return replace(scan, series=tuple(screened), provenance=provenance)
