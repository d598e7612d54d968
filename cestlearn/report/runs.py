"""The table and the report of `compare`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import ClassVar

import pandas as pd

from cestlearn.core.cautions import CestWarning
from cestlearn.core.map_names import headline_names
from cestlearn.evaluation.metrics import Score
from cestlearn.evaluation.quality import QualityRow
from cestlearn.evaluation.sensitivity import Response
from cestlearn.evaluation.splits import SPLIT_NAMES
from cestlearn.evaluation.summaries import score_table, summarise_scores, target_means
from cestlearn.plot.labels import format_error, format_number, short_name
from cestlearn.plot.model_errors import errors_by_subject
from cestlearn.report.methods.paragraph import methods_section
from cestlearn.report.methods.training import scoring_sentences
from cestlearn.report.page import Section, write_page
from cestlearn.report.pictures import embed
from cestlearn.report.quality import table_section
from cestlearn.report.sensitivity import LOWEST, lowest_sensitivities
from cestlearn.report.tables import Table, format_share

SHARED_BASELINE = (
    "If several runs have the same linear model with all inputs, it is listed only once."
)
_MAX_DRAWN = 60
_ROW = ["split", "run", "model"]


@dataclass(frozen=True, eq=False)
class ComparedRun:
    """One run folder: its results, or its `status` and the `reason` why it has none."""

    COLUMNS: ClassVar = ("run", "settings", "status", "reason")
    """The fields that `runs.csv` holds."""
    run: str
    settings: str
    status: str = "finished"
    reason: str = ""
    scores: Sequence[Score] = ()
    responses: Sequence[Response] = ()

    @property
    def complaint(self) -> str:
        """The caution about a run that has no results."""
        settings = f" ({self.settings})" if self.settings else ""
        return f"{self.run}{settings}, {self.status}: {self.reason}"


def runs_table(runs: Sequence[ComparedRun]) -> Table:
    """Tabulate the errors of each run's models, by split and then in the order of the runs."""
    scores = _headline_scores(runs)
    targets, errors = list(scores["target"].unique()), target_means(scores, _ROW)
    lowest = [lowest_sensitivities(run.responses) for run in runs]
    header = ["run", "subjects", "model", "inputs", "error", *map(short_name, targets)]
    table = [[*header, "sensitivity", "coverage", "settings"]]
    for row in summarise_scores(scores, _ROW).reset_index().to_dict("records"):
        split, number, model = key = tuple(row[column] for column in _ROW)
        who = "1 subject" if row["n_subjects"] == 1 else f"{row['n_subjects']} subjects"
        cells = [runs[number].run, f"{who} ({SPLIT_NAMES[split]})", model]
        cells += [str(row["n_inputs"]), format_number(row["error"], ".3f")]
        cells += [format_error(target, errors[key][target]) for target in targets]
        cells += [lowest[number].get((split, model), "n/a"), format_share(row["coverage"])]
        table.append([*cells, runs[number].settings])
    return table


def write_runs_report(
    path: Path,
    title: str,
    cautions: Sequence[CestWarning],
    runs: Sequence[ComparedRun],
    qualities: Sequence[QualityRow],
) -> None:
    """Write the page that compares the runs, and lists those without results."""
    scores = _headline_scores(runs)
    first_rows = scores.groupby(_ROW, sort=False).ngroup() < _MAX_DRAWN
    drawn = scores[first_rows].dropna(subset="standardised")
    pairs = zip(drawn["run"], drawn["model"], strict=True)
    labels = [f"{runs[n].run[-25:]}: {model} {runs[n].settings[:40]}" for n, model in pairs]
    folders = [[getattr(run, key) for key in ComparedRun.COLUMNS] for run in runs]
    sections = [
        Section(
            "Error against the fit",
            "The error is standardised: each listed target's error is divided by its standard "
            "deviation in the training data, and the table gives their root mean square. Each "
            f"target's own column has its NRMSE, or for a shift its RMSE. {LOWEST} Coverage is "
            "the share of voxels whose 90% interval contains the fit's value. All values are "
            "means over subjects. " + SHARED_BASELINE,
            runs_table(runs),
            [embed(errors_by_subject(drawn.assign(model=labels)))] if len(drawn) else [],
        ),
        Section("Runs", table=[list(ComparedRun.COLUMNS), *folders]),
        *table_section(qualities),
        methods_section(
            scoring_sentences({entry.split for run in runs for entry in run.scores}),
            "Each run's own report describes its data and its models.",
        ),
    ]
    write_page(path, title, cautions, sections)


def _headline_scores(runs: Sequence[ComparedRun]) -> pd.DataFrame:
    """Join the runs' `score_table`s, split by split. `run` is the position in `runs`."""
    shown, baselines = [], set()
    for split, (number, run) in product(SPLIT_NAMES, enumerate(runs)):
        if own := [score for score in run.scores if score.split == split]:
            table = score_table(own, headline_names(tuple(dict.fromkeys(s.target for s in own))))
            is_linear = table["model"] == "linear"
            linear = table.loc[is_linear, ["rmse", "standardised"]].to_numpy()
            errors = (split, *(f"{rmse:.4g} {standardised:.3g}" for rmse, standardised in linear))
            repeats = errors in baselines and not is_linear.all()
            shown.append((table[~is_linear] if repeats else table).assign(run=number))
            baselines.add(errors)
    return pd.concat(shown, ignore_index=True)
