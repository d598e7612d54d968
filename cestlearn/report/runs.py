"""The table and the report of `compare`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

from cestlearn.core.scan import headline_names
from cestlearn.evaluation.metrics import Score, mean_over, standardised_error, whole_mask
from cestlearn.evaluation.quality import QualityRow
from cestlearn.evaluation.sensitivity import Response
from cestlearn.evaluation.splits import SPLIT_NAMES, Split
from cestlearn.evaluation.trials import finite_mean
from cestlearn.plot.labels import format_error, short_name
from cestlearn.plot.model_errors import errors_by_subject
from cestlearn.report.page import Section, embed, write_page
from cestlearn.report.quality import table_section
from cestlearn.report.sensitivity import MEANING, lowest_sensitivity
from cestlearn.report.tables import Table, format_share

SHARED_BASELINE = "A linear baseline that several runs share stands once."
_MAX_DRAWN = 60


@dataclass(frozen=True, eq=False)
class Run:
    COLUMNS: ClassVar = ("run", "settings", "status", "reason")
    """Of `runs.csv`."""
    run: str
    settings: str
    status: str = "finished"
    reason: str = ""
    scores: Sequence[Score] = ()
    responses: Sequence[Response] = ()

    @property
    def complaint(self) -> str:
        settings = f" ({self.settings})" * bool(self.settings)
        return f"{self.run}{settings}, {self.status}: {self.reason}"


class _Entry(NamedTuple):
    run: Run
    model: str
    split: Split
    scores: list[Score]
    """Of the run's headline targets, against the fit over the whole mask."""


def runs_table(runs: Sequence[Run]) -> Table:
    entries = list(_entries(runs))
    targets = list(dict.fromkeys(score.target for entry in entries for score in entry.scores))
    header = ["run", "subjects", "model", "inputs", "error", *map(short_name, targets)]
    table = [[*header, "sensitivity", "coverage", "settings"]]
    for run, model, split, scores in entries:
        error = standardised_error(scores, targets)
        table.append(
            [
                run.run,
                f"{len({score.subject for score in scores})} ({SPLIT_NAMES[split]})",
                model,
                str(max(score.n_inputs for score in scores)),
                "n/a" if math.isnan(error) else f"{error:.3f}",
                *(format_error(target, mean_over(scores, target)) for target in targets),
                lowest_sensitivity(run.responses, model, split),
                format_share(finite_mean([score.coverage for score in scores])),
                run.settings,
            ]
        )
    return table


def write_runs_report(
    path: Path,
    title: str,
    cautions: list[str],
    runs: Sequence[Run],
    qualities: Sequence[QualityRow],
) -> None:
    drawn = [
        replace(score, model=f"{entry.run.run[-25:]}: {entry.model} {entry.run.settings[:40]}")
        for entry in list(_entries(runs))[:_MAX_DRAWN]
        for score in entry.scores
        if math.isfinite(score.standardised)
    ]
    names = list({score.target for score in drawn})
    sections = [
        Section(
            "Error against the fit",
            "The error is standardised: the RMS over the listed targets, each in its standard "
            "deviation in training. The targets have their NRMSE, or for a shift its RMSE. "
            f"{MEANING} The table has each model's lowest. "
            "Coverage is that of the 90% intervals. All are means over subjects. "
            + SHARED_BASELINE,
            runs_table(runs),
            [embed(errors_by_subject(drawn, names))] if drawn else [],
        ),
        Section(
            "Runs",
            table=[list(Run.COLUMNS), *([getattr(r, key) for key in Run.COLUMNS] for r in runs)],
        ),
        *table_section(qualities),
    ]
    write_page(path, title, cautions, sections)


def _entries(runs: Sequence[Run]) -> Iterator[_Entry]:
    """By split, then in the order of the runs."""
    for split in SPLIT_NAMES:
        baselines = set()
        for run in runs:
            own = [score for score in whole_mask(run.scores) if score.split == split]
            names = headline_names(tuple(dict.fromkeys(score.target for score in own)))
            models = dict.fromkeys(score.model for score in own)
            for model in models:
                scores = [s for s in own if s.model == model and s.target in names]
                if model == "linear":
                    errors = tuple(f"{score.rmse:.4g} {score.standardised:.3g}" for score in scores)
                    if errors in baselines and len(models) > 1:
                        continue
                    baselines.add(errors)
                yield _Entry(run, model, split, scores)
