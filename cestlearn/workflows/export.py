"""`export`: what the scanner needs to acquire for a model, and the model's coefficients."""

from collections.abc import Sequence
from pathlib import Path

from cestlearn.core.protocol import B1_MAPS
from cestlearn.core.schedule import Frame, SeriesPlan
from cestlearn.io.coefficients import write_coefficients
from cestlearn.io.writers import Cell, write_csv
from cestlearn.models.blind_spots import blind_spot_cautions
from cestlearn.models.card import UNSTATED, ModelCard
from cestlearn.preprocessing.normalisation import BASELINE_OFFSET_PPM, BASELINE_TOLERANCE_PPM
from cestlearn.report.savings import savings_sentence
from cestlearn.workflows.predict import open_model
from cestlearn.workflows.run_folder import Outcome, results_folder
from cestlearn.workflows.settings import Export


def run(model_path: Path, settings: Export) -> Outcome:
    model, card = open_model(model_path)
    inputs = [card.protocol.inputs[column] for column in model.inputs]
    plans = card.schedule.series if card.schedule else _ascending_plans(card)
    acquired = [(plan, positions) for plan in plans if (positions := plan.needed(inputs))]
    table = [["file", "frames", "of them to normalise"]]
    config = {"model": str(model_path), **settings.model_dump(mode="json")}
    with results_folder(settings, "export", config) as folder:
        write_coefficients(folder, model, card)
        rows: list[dict[str, Cell]] = []
        for plan, positions in acquired:
            frames = [plan.frames[position] for position in positions]
            level = "" if plan.b1_ut is None else f"_{plan.b1_ut:g}uT"
            name = f"offsets{level}_{settings.offset_unit}.txt"
            offsets = [_format(frame.offset_ppm, settings.frequency_mhz) for frame in frames]
            # Bare numbers, because sequences read no header. The name has the unit.
            (folder / name).write_text("\n".join(offsets) + "\n", encoding="ascii")
            table.append([name, str(len(frames)), str(sum(frame.normalises for frame in frames))])
            rows += [
                {
                    "b1_ut": plan.b1_ut,
                    "frame": number,
                    "full_scan_frame": position + 1 if card.schedule else None,
                    "offset_ppm": frame.offset_ppm,
                    "use": "m0" if frame.is_m0 else "baseline" if frame.normalises else "input",
                }
                for number, (position, frame) in enumerate(zip(positions, frames, strict=True), 1)
            ]
        if rows:
            write_csv(folder / "frames.csv", rows, digits=10)
    notes = [savings_sentence(card, model.inputs)]
    if maps := [entry.kind for entry in inputs if entry.kind in B1_MAPS]:
        notes.append(f"The model also needs: {', '.join(maps)}.")
    return Outcome(
        "Offset lists" if acquired else "The model has no offsets to list.",
        table if acquired else [],
        _cautions(card, [plan for plan, _ in acquired]) + blind_spot_cautions(model, card),
        settings.out / "coefficients.csv",
        notes,
    )


def _format(offset_ppm: float, frequency_mhz: float | None) -> str:
    return f"{round(offset_ppm * frequency_mhz, 2) if frequency_mhz else offset_ppm:.10g}"


def _ascending_plans(card: ModelCard) -> tuple[SeriesPlan, ...]:
    """All that a model file of format 1 knows about its scan."""

    def frame(offset_ppm: float) -> Frame:
        anchor = abs(abs(offset_ppm) - BASELINE_OFFSET_PPM) <= BASELINE_TOLERANCE_PPM
        return Frame(offset_ppm, False, anchor and card.normalisation == "baseline")

    levels = card.protocol.levels.items()
    return tuple(SeriesPlan(b1_ut, tuple(map(frame, level.values()))) for b1_ut, level in levels)


def _cautions(card: ModelCard, plans: Sequence[SeriesPlan]) -> list[str]:
    cautions = []
    if plans and card.schedule is None:
        cautions.append(
            "This model file does not record the order of its frames, so the offsets ascend. "
            "Train it again to get the order of acquisition."
        )
    if not all(plan.has_reference for plan in plans):
        cautions.append("The lists have no M0 frame. Acquire M0 as for the training scans.")
    if card.m0_frames and any(f.is_m0 and f.normalises for plan in plans for f in plan.frames):
        cautions.append(
            "M0 frames are listed at the offsets that they had in training, and frames.csv says "
            "which they are. Acquire them as you did then."
        )
    if plans and card.normalisation == UNSTATED:
        cautions.append("The matrices' normalisation was not stated. Add any frames that it needs.")
    if card.simulated:
        cautions.append("The model was trained on simulated data, and is not for real scans.")
    return cautions
