"""What models that were trained on healthy subjects keep of Bloch-McConnell lesions.

Run `python -m benchmarks.lesion_contrast` from the repository's root. Arguments are overrides for
every model, such as `targets=paper` or `data.protocol=deepcest_3t targets.pools=four_pool_3t`.
"""

import sys
import tempfile
from collections.abc import Sequence

import torch
from torch import Tensor

from cestlearn.cli.composition import compose_jobs
from cestlearn.core.map_names import amplitude_names
from cestlearn.evaluation.metrics import Comparison, Score, mean_over, score, whole_mask
from cestlearn.evaluation.splits import Split
from cestlearn.experiments.folds import Fold, held_out_comparisons
from cestlearn.experiments.learning import train_models
from cestlearn.experiments.parts import Part
from cestlearn.experiments.scoring import conventional_scores
from cestlearn.experiments.study import study_of
from cestlearn.settings.experiments import Train
from cestlearn.simulation.subjects import LESION_PAIRS
from cestlearn.simulation.tissues import POOL_LESIONS

N_TRAINING = 6
COHORT = ["data.n_healthy=9", "data.n_tumour=8", "data.n_pool_lesions=8", "seed=1"]
MODELS = [
    "model=rowlasso model.pathology=0",
    "model=rowlasso",
    "model=linear",
    "model=exchange model.n_inputs=18",
    "model=deepcest model.n_inputs=11",
    "model=deepcest model.n_inputs=11 model.selection=group_l1",
    "model=deepcest model.n_inputs=11 model.pathology=0",
    "model=deepcest",
]


def settings_of(overrides: Sequence[str]) -> Train:
    settings = compose_jobs("train", Train, list(overrides), False, None)[0].settings
    assert isinstance(settings, Train)
    return settings


def contrasts(comparison: Comparison, lesion: str, healthy: str, names: tuple[str, ...]) -> Tensor:
    """(3, n_names): lesion minus healthy in the model's maps, in the truth and in the fit."""
    references = comparison.references
    sources = (comparison.predictions[0].maps, references["truth"], references["fit"])
    maps = torch.stack([source.select(names).values for source in sources])
    known = maps.isfinite().all(dim=2).all(dim=0)
    first, second = (maps[:, known & comparison.regions[r]].mean(dim=1) for r in (lesion, healthy))
    return first - second


def report(comparisons: Sequence[Comparison], names: tuple[str, ...]) -> None:
    scores = [entry for comparison in comparisons for entry in score(comparison)]
    healthy = [c for c in comparisons if c.subject.startswith("healthy")]
    own = [s for s in whole_mask(scores, "truth") if s.subject.startswith("healthy")]
    fit = whole_mask(conventional_scores(healthy, 0), "truth")
    errors = (
        f"{mean_over(own, n) / mean_over(fit, n):.2f} of {mean_over(fit, n):.1%}" for n in names
    )
    print(f"  healthy error, as a multiple of the fit's: {', '.join(errors)}")
    for lesion, control in LESION_PAIRS:
        if patients := [c for c in comparisons if lesion in c.regions]:
            each = torch.stack([contrasts(c, lesion, control, names) for c in patients])
            inside = [s for s in scores if (s.region, s.against) == (lesion, "fit")]
            print(f"  {lesion}: {describe(lesion, each, names)}; {coverage(inside, names)}")


def describe(lesion: str, each: Tensor, names: tuple[str, ...]) -> str:
    """Contrasts are averaged over the patients before they are divided."""
    (found, true, fitted), spread = each.mean(dim=0), (each[:, 0] / each[:, 1]).std(dim=0)
    kept = [f"{found[i] / true[i]:.0%} ± {spread[i]:.0%}" for i in range(len(names))]
    if lesion not in POOL_LESIONS:
        shares = zip(kept, true, fitted / true, strict=True)
        return ", ".join(
            f"{k} (fit {share:.0%})" if share > 0.5 else f"not shown by the fit ({t:+.3f})"
            for k, t, share in shares
        )
    own = names.index(f"{POOL_LESIONS[lesion][0]}_amplitude")
    leaks = ((found - fitted) / true[own]).abs().index_fill(0, torch.tensor(own), 0)
    return f"{kept[own]} (fit {fitted[own] / true[own]:.0%}), leak {leaks.max():.0%}"


def coverage(scores: Sequence[Score], names: tuple[str, ...]) -> str:
    return "coverage " + " ".join(f"{mean_over(scores, name, 'coverage'):.0%}" for name in names)


def main(overrides: Sequence[str], models: Sequence[str] = MODELS) -> None:
    with tempfile.TemporaryDirectory() as folder:
        common = [*COHORT, *overrides, f"out={folder}", "trainer.logger=none"]
        study = study_of(settings_of(common))
        training, scored = study.subjects[:N_TRAINING], study.subjects[N_TRAINING:]
        fold = Fold(None, [Part(subject) for subject in training], 4, scored, Split.TEST)
        names = amplitude_names(study.card.target_names)
        print(f"Simulated data. The maps are {', '.join(names)}.")
        for choice in models:
            settings = settings_of([*common, *choice.split()])
            (done,) = train_models(study, fold, settings.models, settings.trainer).values()
            assert done.model.sensitivity is not None
            shares = " ".join(f"{share:.0%}" for share in done.model.sensitivity.shares.values())
            print(f"{choice}: {len(done.model.inputs)} inputs, sensitivity {shares}")
            report(held_out_comparisons([(fold, {"model": done.model})]), names)


if __name__ == "__main__":
    main(sys.argv[1:])
