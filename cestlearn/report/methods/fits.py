"""Sentences on the signal model, the fit method, the contrasts and the regions of a scan."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from cestlearn.core.errors import listed
from cestlearn.evaluation.scan_maps import B1_MAP, ScanMaps
from cestlearn.evaluation.study import Study
from cestlearn.physics.signal_model import SignalModel
from cestlearn.plot.labels import printed_name
from cestlearn.report.methods.paragraph import counted, merged, methods_section, number
from cestlearn.report.methods.preparation import acquisition, model_inputs, processing
from cestlearn.report.page import Section
from cestlearn.settings.fit_methods import FIT_METHODS, LINES, PLOF, VOXELWISE
from cestlearn.settings.learners import LEARNERS, Learner, Linear, Selection

_SOLVER = "least squares (Levenberg-Marquardt)"
_FAR_PPM = 1000
_METHODS = {
    VOXELWISE.name: "voxel by voxel",
    "kale": "by KALE [@kale], in which hierarchical k-means clusters set the start and the bounds "
    "of each voxel's fit",
    "kale_groupwise": "by group-wise KALE [@kale], in which each voxel gets the fit of its "
    "cluster's mean spectrum",
    "ideal": "by IDEAL [@ideal], from coarse images to fine ones",
    "robust": "by cestlearn's method robust, which fits spectra that were denoised by principal "
    "components and a local Wiener filter, and then adds back to the amplitudes what denoising "
    "removed along each line",
}
_PREDICTION = re.compile(r"Prediction from (\d+) uncorrected inputs by the (.*) model")
_LOADED = (
    "These maps were read from a folder, which does not hold their corrections. The report in "
    "that folder describes them."
)


def scan_sentences(maps: ScanMaps) -> list[str]:
    """Describe how one scan's fitted or predicted maps were made."""
    model, config = maps.pools, maps.config
    steps = list(takewhile(lambda step: not _PREDICTION.match(step), maps.steps))
    sentences = [_LOADED]
    if maps.quality:
        sentences = acquisition(
            maps.quality, config.get("reading", {}).get("normalisation", "auto")
        )
        sentences += processing(maps.quality, steps, corrects=model is not None)
    if model:
        sentences += fit_sentences(model, config.get("targets", {}))
        sentences += model_inputs(steps)
        has_b1 = maps.quality and B1_MAP in maps.quality.maps
        if has_b1 and "relative_b1" in model.parameters and config["targets"]["b1_correction"]:
            sentences.append("Each voxel's B1 was scaled by the B1 map.")
    elif found := next(filter(None, map(_PREDICTION.match, maps.steps)), None):
        learner = LEARNERS.get(found[2], Learner)
        basis = ", a linear projection [@linear]" if issubclass(learner, Linear | Selection) else ""
        sentences.append(
            f"The maps were predicted in each voxel from {found[1]} inputs without B0 or B1 "
            f"correction, by the trained model {found[2]}{basis}."
        )
    return [*sentences, *_contrasts(maps), *_regions(maps)]


def fit_sentences(model: SignalModel, settings: Mapping[str, Any]) -> list[str]:
    """Describe a signal model, and the method in the `FitSettings` that fitted it, if any."""
    if not model.parameters:
        return ["No pools were fitted."]
    sentences = [f"The spectra were described by {_MODELS.get(model.kind, _own_formula)(model)}."]
    if ranges := [_range(*ends) for ends in model.exclude_ppm]:
        sentences.append(f"The fit left out the offsets {listed(ranges)}.")
    if name := settings.get("method"):
        free = counted(len(model.free_names), "free parameter")
        sentences.append(
            f"The model's {free} were fitted by bounded {_SOLVER}, {method_words(name)}."
        )
        if name in FIT_METHODS and FIT_METHODS[name].clusters:
            given = {"K": settings["k"], "R_S": settings["r_s"], "R_N": settings["r_n"]}
            values = [f"{key} = {value:g}" for key, value in given.items() if value]
            sentences.append(f"The clustering used {listed(values)}.")
    return sentences


def method_words(name: str) -> str:
    """Say how a fit method goes through the voxels, as in "voxel by voxel"."""
    return _METHODS.get(name, f"by the method {name}")


def _range(low: float, high: float) -> str:
    if low < -_FAR_PPM or high > _FAR_PPM:
        return f"below {number(high)} ppm" if low < -_FAR_PPM else f"above {number(low)} ppm"
    return f"from {number(low)} to {number(high)} ppm"


def _pools(model: SignalModel, shapes: Mapping[str, str | None]) -> str:
    """List the pools with the bounds of their centres, and any shape that is not Lorentzian."""
    words = []
    for pool in model.pool_names:
        details = []
        if center := model.parameters.get(f"{pool}_center"):
            ends = dict.fromkeys(map(number, (center.lower, center.upper)))
            details.append(f"{' to '.join(ends)} ppm")
        if (shape := shapes.get(pool)) and shape != "lorentzian":
            details.append("-".join([*shape.split("_")[:-1], shape.split("_")[-1].capitalize()]))
        words.append(printed_name(pool) + (f" ({', '.join(details)})" if details else ""))
    return listed(words)


def _lines(model: Any) -> str:
    shapes = {pool.name: pool.shape for pool in model.pools}
    kind = "Lorentzian line" if set(shapes.values()) == {"lorentzian"} else "line"
    baseline = "a fitted baseline" if model.baseline.is_free else number(model.baseline.start)
    others = "" if kind != "line" else ", Lorentzian unless stated"
    return (
        f"{baseline} minus {counted(len(shapes), kind)} [@lorentzian]{others}, with these centres: "
        f"{_pools(model, shapes)}"
    )


def _plof(model: SignalModel) -> str:
    windows = listed([_range(*ends) for ends in model.stages[0].exclude_ppm])
    return (
        f"polynomial and Lorentzian line-shape fitting (PLOF) [@plof], with peaks for "
        f"{_pools(model, {})} on a background that was fitted first, without the offsets {windows}"
    )


def _exchange(model: Any) -> str:
    return (
        "the Bloch-McConnell equations [@mcconnell] at all B1 levels at once, with water in "
        f"exchange with {_pools(model, model.shapes)}"
    )


def _own_formula(model: SignalModel) -> str:
    return f"the custom formula {model.title}, with the parameters {listed(model.free_names)}"


_MODELS: dict[str, Callable[[Any], str]] = {
    LINES: _lines,
    PLOF: _plof,
    "bloch_mcconnell": _exchange,
}


def _contrasts(maps: ScanMaps) -> Iterator[str]:
    def found(pattern: str) -> list[str]:
        names = maps.contrasts.names if maps.contrasts else ()
        return [one[1] for name in names if (one := re.fullmatch(pattern, name))]

    def offsets(pattern: str) -> str:
        return listed([number(float(text), 6) for text in found(pattern)])

    if at := offsets(r"mtr_asym_(.*)ppm"):
        yield f"MTRasym = Z(−Δω) − Z(Δω) was evaluated at {at} ppm."
    if at := offsets(r"ld_(.*)ppm"):
        yield (
            f"The Lorentzian difference [@difference] was taken at {at} ppm, against a fit of "
            "water and a baseline to the offsets within ±2 ppm and from ±6.25 to ±10 ppm."
        )
    if pools := listed(list(map(printed_name, found(r"(.*)_mtr_rex")))):
        yield f"MTRRex = 1/Zlab − 1/Zref [@arex] was taken from the fit at the centre of {pools}."
    if found(r"(.*)_arex"):
        source = [step.removeprefix("AREX") for step in maps.steps if step.startswith("AREX with")]
        how = " with a T1 map" if source and "map" in source[0] else "".join(source)
        yield f"AREX = MTRRex / T1 was computed{how}."


def _regions(maps: ScanMaps) -> Iterator[str]:
    model = maps.pools
    if maps.own_estimates:
        yield "A region's parameters come from a fit of its mean spectra."
    elif model and model.can_refit and model.parameters:
        yield (
            "A region's pool parameters come from fits of mean spectra, one for each group of its "
            "voxels with similar spectra, weighted by the groups' sizes."
        )
    else:
        yield "A region's values are means over its voxels."


def study_sentences(scans: Sequence[Sequence[str]], study: Study) -> list[str]:
    """Join the `scan_sentences` of a study's scans, and describe its statistics if it has any."""
    count = len(set(map(study.individual_of, study.scans)))
    text = (
        f"Group values are means over the subjects ({count} in all), with 95% confidence "
        "intervals from Student's t distribution."
    )
    return [*merged(scans), text] if study.has_replicates else merged(scans)


def comparison_methods(folders: Mapping[str, ScanMaps]) -> Section:
    """Return the methods of a comparison, from one scan of each folder by the folder's name."""
    sentences = [f"The same scans were evaluated in {len(folders)} ways."]
    for name, maps in folders.items():
        own = ["The maps were predicted by a trained model."]
        if maps.pools:
            own = fit_sentences(maps.pools, maps.config.get("targets", {}))
        sentences += [f"In {name}, {own[0][0].lower()}{own[0][1:]}", *own[1:]]
    sentences.append("The maps were compared voxel by voxel by Pearson's r and their difference.")
    return methods_section(sentences, "Each folder's own report describes its corrections.")
