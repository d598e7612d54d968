"""Sentences on the subjects, the targets, the learners and the scoring of a run."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from cestlearn.core.errors import listed
from cestlearn.evaluation.quality import Quality
from cestlearn.evaluation.splits import Split
from cestlearn.models.card import ModelCard
from cestlearn.physics.signal_model import WATER
from cestlearn.report.methods.fits import fit_sentences
from cestlearn.report.methods.paragraph import counted, merged, number
from cestlearn.report.methods.preparation import acquisition, model_inputs, processing
from cestlearn.settings import learners
from cestlearn.settings.experiments import Trainer

_SELECTIONS = {
    learners.RowLasso.name: "the row-wise LASSO [@linear]",
    learners.Lasso.name: "a separate LASSO for each target",
    learners.Exchange.name: "a search that swaps inputs for as long as the error falls",
    "group_l1": "a group-L1 penalty on the network's first layer",
    "rowlasso_all": "the row-wise LASSO driven by every target",
}
_LOSSES = {
    "likelihood": "the Gaussian negative log-likelihood, as in deepCEST [@deepcest]",
    "squared_error": "the squared error",
    "reconstruction": "the difference between the spectra of its parameters and the corrected ones",
}
_SPLITS = {
    Split.LEFT_OUT: "by leaving out each training subject in turn",
    Split.BLOCKED: "on spatial blocks that were held out of the one training subject",
    Split.TEST: "on test subjects that took no part in training",
    Split.TRAINED_ON: "on subjects that the model was trained on",
}


def cohort_sentences(
    qualities: Sequence[Quality], steps: Sequence[Sequence[str]], normalisation: str
) -> list[str]:
    """Describe the scans of a run and their corrections. `steps` has those of each scan."""
    each = [
        [*acquisition(quality, normalisation), *processing(quality, own, corrects=True)]
        for quality, own in zip(qualities, steps, strict=False)
    ]
    return [f"The run used {counted(len(each), 'scan')}.", *merged(each)] if each else []


def target_sentences(
    card: ModelCard, qualities: Sequence[Quality], steps: Sequence[Sequence[str]]
) -> list[str]:
    """Describe the scans, and how a model's inputs and targets were made from them."""
    inputs = counted(len(card.protocol.inputs), "input")
    targets = counted(len(card.target_names), "target")
    if card.pools is None or not qualities:
        return [f"Each voxel's {inputs} and {targets} were given as matrices."]
    has_maps = len(card.protocol.inputs) > sum(map(len, card.protocol.levels.values()))
    return [
        *cohort_sentences(qualities, steps, card.normalisation),
        *fit_sentences(card.pools, card.target_settings),
        *merged(list(map(model_inputs, steps))),
        f"This evaluation gave the {targets}. The {inputs} were the normalised spectra without "
        f"B0 correction, B1 correction or denoising{', and the B1 maps' if has_maps else ''}.",
    ]


def selection_words(name: str) -> str:
    """Name a way to select inputs, as in "the row-wise LASSO"."""
    return _SELECTIONS.get(name, f"the method {name}")


def learner_sentences(
    card: ModelCard,
    chosen: Mapping[str, learners.Learner],
    sizes: Mapping[str, int],
    trainer: Trainer,
) -> Iterator[str]:
    """Describe each model by its label. `sizes` are the final models' numbers of inputs."""
    subjects = counted(card.n_training_subjects, "subject")
    yield f"The models were trained on the voxels of {subjects}."
    for label, learner in chosen.items():
        size, text = sizes[label], f"The model {label} was "
        is_short = size < len(card.protocol.inputs)
        if isinstance(learner, learners.Neural):
            text += f"{_network(learner)}, and minimised {_LOSSES[learner.loss]}"
            text += (
                f", with noise of SD {number(learner.noise)} added to Z" if learner.noise else ""
            )
            method = str(learner.selection)
        elif isinstance(learner, learners.Linear | learners.Selection):
            text, method = f"{text}a linear least-squares projection [@linear]", learner.name
        else:
            text, method = f"{text}made by the custom learner {learner.name}", learner.name
        yield f"{text}."
        if is_short:
            is_chosen = learner.budgets or learner.has_path
            how = f", selected by {selection_words(method)}" if is_chosen else ""
            yield f"It kept {size} of the {len(card.protocol.inputs)} inputs{how}."
    if any(learner.is_network for learner in chosen.values()):
        yield (
            f"Networks were trained by Adam for up to {counted(trainer.max_epochs, 'epoch')}, with "
            f"batches of {trainer.batch_size} voxels and a peak learning rate of "
            f"{number(trainer.learning_rate)}."
        )
    yield from lesion_sentences(card, chosen)


def _network(learner: learners.Neural) -> str:
    text = f"the custom network {learner.label}"
    if hidden := learner.body.get("hidden"):
        text = f"a dense network with hidden layers of {listed(list(map(str, hidden)))} ELU units"
    return f"{text} that corrected a linear projection" if learner.linear_path else text


def lesion_sentences(card: ModelCard, chosen: Mapping[str, learners.Learner]) -> Iterator[str]:
    """Describe the virtual lesions of those models that were trained with them."""
    weights = {label: one.pathology for label, one in chosen.items() if one.pathology}
    if weights and card.pools and set(card.pools.pool_names) - {WATER}:
        each = listed([f"{number(weight)} for {label}" for label, weight in weights.items()])
        yield (
            "The training data included virtual lesions: copies of measured voxels in which the "
            "pools were scaled independently, and which were then corrected and fitted again. "
            f"Relative to the measured voxels, their weight was {each}."
        )


def scoring_sentences(splits: Collection[Split]) -> list[str]:
    """Say on which voxels the models were scored, and by which measure."""
    if not (ways := [words for split, words in _SPLITS.items() if split in splits]):
        return ["No voxels were held out, so no error was measured."]
    return [
        f"Errors against the targets were measured {listed(ways)}, as the root mean square error "
        "over the mask divided by the target's mean (NRMSE), or in ppm for shifts."
    ]
