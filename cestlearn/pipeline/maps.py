"""Maps as users hold them in Python: arrays by name, nibabel images, a table and a folder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from cestlearn.core.cautions import CestWarning, collect_cautions
from cestlearn.core.errors import InputError, suggest
from cestlearn.core.study_columns import with_repeat
from cestlearn.evaluation.regions import RegionResult
from cestlearn.evaluation.scan_maps import STATUS, ScanMaps
from cestlearn.io.region_tables import spectrum_rows, summary_rows
from cestlearn.io.writers import as_nifti
from cestlearn.pipeline.map_folders import write_map_folder
from cestlearn.pipeline.region_results import region_results
from cestlearn.settings.scans import Output
from cestlearn.settings.validation import take_settings

if TYPE_CHECKING:
    import nibabel
    import pandas


class _MapsByName(Mapping[str, NDArray[Any]]):
    """What the maps of one time point and of several have in common."""

    subject: str
    config: dict[str, Any]
    __eq__, __hash__ = object.__eq__, object.__hash__  # A mapping would compare whole arrays.

    @property
    def _each(self) -> Sequence["Maps"]:
        raise NotImplementedError

    def _joined(self, volumes: Sequence[torch.Tensor]) -> NDArray[Any]:
        raise NotImplementedError

    def __getitem__(self, name: str) -> NDArray[Any]:
        """Return a map on the image's grid. It is NaN where `maps["status"]` is not 0."""
        if name not in self:
            meant = f"{name}_amplitude" if f"{name}_amplitude" in self else str(name)
            raise KeyError(f"There is no map '{name}'. {suggest(meant, self)}")
        # With `pools="auto"`, a small peak has maps only at the time points that show it.
        found = [m.volume(name) if name in (STATUS, *m.by_name) else None for m in self._each]
        some = next(volume for volume in found if volume is not None)
        return self._joined([some * torch.nan if volume is None else volume for volume in found])

    def __contains__(self, name: object) -> bool:
        return name == STATUS or any(name in maps.by_name for maps in self._each)

    def __iter__(self) -> Iterator[str]:
        return iter([*dict.fromkeys(name for maps in self._each for name in maps.by_name), STATUS])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        first, count = self._each[0], len(self._each)
        shown = first.headline_names
        cautions = sum(len(maps.cautions) for maps in self._each)
        return (
            f"<{'Fitted' if first.pools else 'Predicted'} maps of {self.subject!r}"
            f"{f' at {count} time points' if count > 1 else ''}: {first.grid}; {', '.join(shown)} "
            f"and {len(self) - len(shown)} more; {cautions} caution{'' if cautions == 1 else 's'}>"
        )

    def nifti(self, name: str) -> "nibabel.Nifti1Image":
        """Return a map as a nibabel image with the scan's affine."""
        return as_nifti(self[name], self._each[0].grid.placement)

    def regions(self) -> "pandas.DataFrame":
        """Return the table of `regions.csv`: each map's statistics in the mask and by label."""
        from cestlearn.io.dataframes import table_of_rows

        each = (summary_rows(maps.region_summaries, maps.study_columns) for maps in self._each)
        return table_of_rows([row for rows in each for row in rows])

    def region_spectra(self) -> "pandas.DataFrame":
        """Return the table of `region_spectra.csv`: each region's mean spectrum, fit and pools."""
        from cestlearn.io.dataframes import table_of_rows

        each = (spectrum_rows(maps.subject, maps.region_results) for maps in self._each)
        if not (rows := [row for rows in each for row in rows]):
            raise InputError(
                "these maps have no region spectra. A prediction makes no corrected spectra, and "
                "a folder from before version 0.9 has to be fitted again."
            )
        return table_of_rows(rows)

    @property
    def offsets_ppm(self) -> NDArray[np.float64]:
        """The ascending offsets of the corrected and the fitted spectra."""
        return self._each[0].spectra.offsets_ppm.numpy().copy()

    @property
    def corrected_spectra(self) -> NDArray[np.float32]:
        """The normalised and corrected spectra that were fitted, with the offsets last."""
        return self._joined([maps.grid.to_volume(maps.spectra.z) for maps in self._each])

    @property
    def fitted_spectra(self) -> NDArray[np.float32]:
        """The model's spectra for the fitted parameters, with the offsets last."""
        return self._joined([maps.grid.to_volume(maps.fitted) for maps in self._each])

    def save(self, out: str | Path, overwrite: bool = False, save_spectra: bool = False) -> Path:
        """Write the folder that the command writes, and return its path.

        `overwrite` replaces earlier results. `save_spectra` adds the corrected and fitted spectra.
        """
        output = take_settings(Output, {"out": out, "overwrite": overwrite})
        command = "fit" if self._each[0].pools else "predict"
        folders = [maps.subject for maps in self._each if maps is not self]
        if save_spectra and not self._each[0].corrected:
            raise InputError("these maps have no spectra to save. Leave `save_spectra` out.")
        with collect_cautions(silent=True):  # The user heard them when the maps were made.
            sources = [maps.source for maps in self._each if maps.source]
            write_map_folder(
                output, command, self.config, self._each, folders, save_spectra, sources
            )
        return output.out


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Maps(ScanMaps, _MapsByName):
    """The maps of one scan. `maps["amide_amplitude"]` is a NumPy array (x, y, z)."""

    source: Path | None = None
    """A file of the folder that the maps were loaded from, which holds more than they do."""

    @cached_property
    def region_results(self) -> Mapping[str, RegionResult]:
        """Each region's estimates and mean spectrum, by its name."""
        return self.stored_results or region_results(self)

    def with_labels(self, labels: torch.Tensor, names: Mapping[int, str]) -> Self:
        """Return these maps with other regions. `labels` is (n_voxels,), with 0 for none."""
        forgotten: dict[str, Any] = {"stored_results": {}, "own_estimates": {}}
        return replace(self, labels=labels, label_names=names, stored_summaries=(), **forgotten)

    @property
    def study_columns(self) -> dict[str, str]:
        """The subjects table's own cells for this scan, and its place in a series of repeats."""
        own = (self.config.get("subjects") or [{}])[0].get("columns", {})
        return with_repeat(self.subject, own)

    @property
    def _each(self) -> Sequence["Maps"]:
        return self.time_points

    def _joined(self, volumes: Sequence[torch.Tensor]) -> NDArray[Any]:
        return volumes[0].numpy()


@dataclass(frozen=True, eq=False, repr=False)
class MapsOverTime(_MapsByName):
    """The maps of several time points. Each array has the time points on its fourth axis."""

    subject: str
    time_points: tuple[Maps, ...]
    config: dict[str, Any]

    @property
    def cautions(self) -> list[CestWarning]:
        """The cautions of every time point."""
        return [caution for maps in self.time_points for caution in maps.cautions]

    @property
    def _each(self) -> Sequence[Maps]:
        return self.time_points

    def _joined(self, volumes: Sequence[torch.Tensor]) -> NDArray[Any]:
        return torch.stack(list(volumes), dim=3).numpy()
