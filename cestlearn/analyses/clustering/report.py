"""The report of the sweep over KALE's clustering."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from cestlearn.evaluation.quality import Quality
from cestlearn.evaluation.trials import ClusteringTrial, finite_mean
from cestlearn.plot.figures import new_figure
from cestlearn.report.page import Section, embed, write_page
from cestlearn.report.quality import cohort_sections
from cestlearn.report.tables import Table

_MEASURES = {
    "n_clusters": ("clusters", ".0f"),
    "seconds": ("time (s)", ".3f"),
    "ssim": ("SSIM", ".4f"),
    "psnr": ("PSNR (dB)", ".2f"),
}
_Setting = tuple[int, float | None, float | None]


def write_clustering_report(
    path: Path, title: str, trials: Sequence[ClusteringTrial], qualities: Sequence[Quality]
) -> None:
    text = (
        "Means over subjects, for the groupwise Lorentzian difference. SSIM and PSNR compare its "
        "water fit with the data inside the mask, at the offsets that it fits."
    )
    sections = [
        Section("K", text, sweep_table(trials, "k"), [embed(_over_k(_means(trials, "k")))]),
        Section(
            "R_S and R_N",
            "Larger values allow more clusters. The rule that is met first stops a cluster.",
            images=[embed(_over_ratios(_means(trials, "ratios")))],
        ),
        Section("R_S and R_N as a table", table=sweep_table(trials, "ratios"), folded=True),
    ]
    write_page(path, title, [], [*sections, *cohort_sections(qualities)])


def sweep_table(trials: Sequence[ClusteringTrial], sweep: str) -> Table:
    table = [["K", "R_S", "R_N", *(label for label, _ in _MEASURES.values())]]
    for setting, means in _means(trials, sweep).items():
        cells = [format(means[measure], style) for measure, (_, style) in _MEASURES.items()]
        table.append([*("default" if value is None else f"{value:g}" for value in setting), *cells])
    return table


def _means(trials: Sequence[ClusteringTrial], sweep: str) -> dict[_Setting, dict[str, float]]:
    groups: dict[_Setting, list[ClusteringTrial]] = {}
    for trial in trials:
        if trial.sweep == sweep:
            groups.setdefault((trial.k, trial.r_s, trial.r_n), []).append(trial)
    return {
        setting: {m: finite_mean([getattr(t, m) for t in groups[setting]]) for m in _MEASURES}
        for setting in sorted(groups)
    }


def _over_k(means: dict[_Setting, dict[str, float]]) -> Figure:
    figure = new_figure(12, 2.8)
    for axes, (measure, (label, _)) in zip(figure.subplots(1, 4), _MEASURES.items(), strict=True):
        axes.plot([k for k, *_ in means], [entry[measure] for entry in means.values()], "o-")
        axes.set(xlabel="K", title=label)
        axes.ticklabel_format(axis="y", useOffset=False)
        if measure in ("n_clusters", "seconds"):
            axes.set_ylim(0, 1.1 * max(entry[measure] for entry in means.values()))
    return figure


def _over_ratios(means: dict[_Setting, dict[str, float]]) -> Figure:
    k, *_ = next(iter(means))
    rows, columns = (list(dict.fromkeys(setting[i] for setting in means)) for i in (1, 2))
    figure = new_figure(11, 7.5)
    for axes, (measure, (label, _)) in zip(
        figure.subplots(2, 2).flat, _MEASURES.items(), strict=True
    ):
        values = [[means[k, r_s, r_n][measure] for r_n in columns] for r_s in rows]
        image = axes.imshow(values, origin="lower", aspect="auto")
        figure.colorbar(image, format=ScalarFormatter(useOffset=False))
        axes.set_xticks(range(len(columns)), [f"{value:g}" for value in columns])
        axes.set_yticks(range(len(rows)), [f"{value:g}" for value in rows])
        axes.set(xlabel="R_N", ylabel="R_S", title=f"{label}, K = {k}")
    return figure
