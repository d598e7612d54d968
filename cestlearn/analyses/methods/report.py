"""The report of `analysis=methods`."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cestlearn.analyses.methods.figures import measure_bars, method_maps, noise_curves
from cestlearn.analyses.methods.records import MEASURES, OF_THE_FIT, Examples, Trial, mean_measures
from cestlearn.analyses.shared import Page
from cestlearn.core.errors import listed
from cestlearn.evaluation.paired_tests import PairedTest
from cestlearn.evaluation.summaries import table_of
from cestlearn.physics.signal_model import SignalModel
from cestlearn.plot.labels import format_number, short_name
from cestlearn.plot.slices import Slicer
from cestlearn.report.methods.fits import fit_sentences, method_words
from cestlearn.report.methods.paragraph import number
from cestlearn.report.page import Section
from cestlearn.report.pictures import embed
from cestlearn.report.tables import Table
from cestlearn.settings.analyses import AFTER_PCA, MethodComparison

_EXPLANATION = (
    "The values are means over subjects, from the voxels that every method could fit. COV is the "
    "coefficient of variation in the healthy region: its SD divided by its mean. CNR is the "
    "contrast-to-noise ratio between that region and the lesion. Smoothing improves both, so read "
    "them beside the contrast, which is the lesion's mean minus the healthy region's."
)
_WITH_TRUTH = (
    "The truth is the fit of the noise-free spectra. The contrast kept is a share of the truth's, "
    "and is left out where the true contrast is under 10% of the healthy mean."
)
_KALE_PAPERS_NOISE = 0.01


def write_methods_report(
    path: Path, page: Page, trials: Sequence[Trial], tests: Sequence[PairedTest], examples: Examples
) -> None:
    """Write the page that sets the fit methods side by side."""
    table, example = table_of(trials, Trial), examples["none", 0]
    clean, caption = table[table["added_noise"] == 0], Slicer(example.grid, example.lesion).caption
    text = f"{_EXPLANATION} {_WITH_TRUTH}" if table["nrmse"].count() else _EXPLANATION
    bars = measure_bars(clean)
    sections = [
        Section("Summary", text, summary_table(trials)),
        Section(f"Maps of {example.subject}", caption, images=[embed(method_maps(example))]),
        Section("Measures", "Bars are means, and dots are subjects.", images=[embed(bars)]),
        *(_noise_section(table, kind, examples) for kind in table["noise_kind"].unique()[1:]),
        Section(
            "All maps, with paired tests",
            "These fits have no added noise. The brackets hold the p value of a paired t-test "
            f"over subjects against {trials[0].method}, uncorrected for multiple tests. Rows "
            "named ld are the Lorentzian difference, with the time of its own fit.",
            _full_table(clean, [test for test in tests if not test.added_noise]),
            folded=True,
        ),
    ]
    page.write(path, sections)


def summary_table(trials: Sequence[Trial]) -> Table:
    """Tabulate the first map's measures, at each level of the first kind of noise."""
    table, name = table_of(trials, Trial), trials[0].map
    kinds = table["noise_kind"].unique()[:2]
    shown = table[(table["map"] == name) & table["noise_kind"].isin(kinds)]
    means = mean_measures(shown, ["added_noise", "method"])
    labels = {measure: MEASURES[measure][0] for measure in means.columns}
    if first := next((measure for measure in labels if measure not in OF_THE_FIT), None):
        labels[first] = f"{short_name(name)}: {labels[first]}"
    rows = [[f"{kinds[-1]} noise", "method", *labels.values()]]
    for (noise, method), *values in means.itertuples():
        rows.append([f"{noise:g}", method, *map(_cell, labels, values)])
    return rows if len(kinds) > 1 else [row[1:] for row in rows]


def _cell(measure: str, value: float) -> str:
    return format_number(value, MEASURES[measure][1])


def _full_table(trials: pd.DataFrame, tests: Sequence[PairedTest]) -> Table:
    means = mean_measures(trials, ["map", "method"])
    p = {(t.target, t.model, t.measure): f" ({t.p_value:.2g})" for t in tests if t.p_value >= 0}
    table = [["map", "method", *(MEASURES[measure][0] for measure in means.columns)]]
    for (name, method), *values in means.itertuples():
        pairs = zip(means.columns, values, strict=True)
        cells = [_cell(m, value) + p.get((name, method, m), "") for m, value in pairs]
        table.append([short_name(name), method, *cells])
    return table


def _noise_section(trials: pd.DataFrame, kind: str, examples: Examples) -> Section:
    levels = sorted(level for own, level in examples if own == kind)
    shown = min(levels, key=lambda level: abs(level - _KALE_PAPERS_NOISE))
    curves = noise_curves(trials[trials["noise_kind"].isin(["none", kind])])
    return Section(
        f"Added {kind.capitalize()} noise",
        "The curves are means over subjects. They are followed by the maps of "
        f"{examples[kind, shown].subject} at {shown:g}. Only pca and kale_groupwise change the "
        "Lorentzian difference, so the other ld curves coincide.",
        images=[embed(curves), embed(method_maps(examples[kind, shown]))],
    )


def comparison_sentences(
    model: SignalModel, analysis: MethodComparison, pca: int | str | None, has_tests: bool
) -> list[str]:
    """Describe the analysis for the methods paragraph. `pca` is the rank of the method pca."""
    rank = "the median criterion" if pca == "median" else f"{pca} components"
    denoised = f"voxel by voxel after principal component analysis [@pca] with {rank}"
    ways = [denoised if name == AFTER_PCA else method_words(name) for name in analysis.methods]
    sentences = fit_sentences(model, {})
    sentences.append(f"The same voxels were fitted by bounded least squares: {'; '.join(ways)}.")
    if analysis.added_noise and analysis.noise_kinds:
        kinds = listed([kind.capitalize() for kind in analysis.noise_kinds])
        sds = listed(list(map(number, analysis.added_noise)))
        sentences.append(f"This was repeated with {kinds} noise of SD {sds} added to Z.")
    if has_tests:
        sentences.append(
            "Each method was compared with the first by a paired t-test over subjects."
        )
    return sentences
