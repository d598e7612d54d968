"""What a model saves and what it sees, in words."""

from collections.abc import Sequence

from cestlearn.evaluation.stability import stability
from cestlearn.models.card import ModelCard
from cestlearn.models.sensitivity import Sensitivity


def savings_sentence(card: ModelCard, inputs: Sequence[int]) -> str:
    """State the ratio of inputs, as Glang et al. count it, and the ratio of scan time."""
    total = len(card.protocol.inputs)
    text = f"The model retains {len(inputs)} of {total} inputs (ratio {total / len(inputs):.2f})."
    time, full = card.scan_time(inputs), card.scan_time()
    if time is None or full is None:
        return text
    text += (
        " Counting the frames that are needed to normalise it, the short scan has "
        f"{time.n_frames} of the full scan's {full.n_frames} frames"
    )
    ratio = f"ratio of scan time {time.speed_up(full):.2f}"
    if time.seconds is None or full.seconds is None:
        return f"{text} ({ratio}, if all frames take equally long)."
    return f"{text} and takes {time.seconds:.0f} of {full.seconds:.0f} s ({ratio})."


def stability_sentence(card: ModelCard, folds: Sequence[Sequence[int]]) -> str:
    """State how many of the inputs that the folds select they have in common."""
    found = stability(card.protocol, folds)
    shared = f"{found.shared:.0%} of their selected inputs in common"
    if card.protocol.levels:
        shared += f", or {found.shared_or_adjacent:.0%} if adjacent offsets count as the same"
    return (
        f"Inputs that all {len(folds)} folds retain: {found.n_in_all}. On average, two folds have "
        f"{shared}. Random selections would have {found.by_chance:.0%} in common."
    )


def sensitivity_sentences(sensitivity: Sensitivity | None) -> list[str]:
    """State what a model file remembers of its sensitivity."""
    if not (sensitivity and sensitivity.shares):
        return []
    shares = ", ".join(f"{pool} {share:.0%}" for pool, share in sensitivity.shares.items())
    return [
        f"If one pool changes, its predicted map shows this share of the change: {shares}. At "
        f"most {max(sensitivity.leaks.values()):.0%} of the change leaks into another map."
    ]
