"""`simulate`: write a simulated cohort as files, with its truth maps."""

from pathlib import Path
from typing import Any

from cestlearn.core import progress
from cestlearn.experiments.datasets.simulated import SimulatedDataset
from cestlearn.experiments.targets import TargetFitter
from cestlearn.io.output_folders import Outcome, results_folder
from cestlearn.io.replacing import Scope, subject_of
from cestlearn.io.writers import Cell, write_csv, write_maps, write_scan
from cestlearn.pipeline.arguments import with_plain_pools
from cestlearn.settings.data_sources import PROTOCOL_DEFAULTS, Simulation
from cestlearn.settings.scans import FitSettings, Output
from cestlearn.settings.validation import take_settings, validate

_TABLE = "subjects.csv"


def simulate(out: str | Path, overwrite: bool = False, **options: Any) -> Path:
    """Write a simulated cohort into the folder `out`, and return the path of its subjects table.

    `options` are those of `cestlearn simulate`, with underscores, such as `n_healthy` and `shape`.
    """
    output = take_settings(Output, {"out": out, "overwrite": overwrite})
    run(validate(Simulation, with_plain_pools(options), "`{}`".format), output)
    return output.out / _TABLE


def run(settings: Simulation, output: Output) -> Outcome:
    """Write each subject's scan and truth maps, and the tables of subjects and labels."""
    pools = settings.pools or PROTOCOL_DEFAULTS[settings.protocol][1]
    dataset = SimulatedDataset(settings, settings.seed)
    targets = TargetFitter(FitSettings(pools=pools))
    data = settings.model_dump(mode="json", exclude={"seed", "pools"})
    rows: list[dict[str, Cell]] = []
    summary = [["subject", "role", "voxels"]]
    config = {"data": data, "seed": settings.seed, "pools": pools}
    scope = Scope(result_of=subject_of, planned=[f"{one.subject}/" for one in dataset.members])
    with results_folder(output, "simulate", config, scope=scope) as folder:
        for member in progress.each(dataset.members, "Simulating", "subject"):
            scan, truth = dataset.scan(member, dataset.reading, b1_ut=None)
            rows += [{**row, "role": member.role} for row in write_scan(folder, scan)]
            maps = targets.truth(scan, truth, dataset.reading)
            write_maps(folder / scan.subject / "truth", maps, scan.grid)
            summary.append([scan.subject, member.role, str(scan.grid.n_voxels)])
        write_csv(folder / _TABLE, rows)
        regions = scan.label_names.items()
        write_csv(folder / "labels.csv", [{"label": n, "region": name} for n, name in regions])
    return Outcome("Simulated subjects", summary, output.out / _TABLE)
