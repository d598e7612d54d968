"""`export`: what the scanner needs to acquire for a model, and the model for other programs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cestlearn.core.cautions import caution
from cestlearn.core.errors import InputError, about, require_extra
from cestlearn.core.protocol import B1_MAPS, Conditions
from cestlearn.core.schedule import SeriesPlan
from cestlearn.io.coefficients import write_coefficients
from cestlearn.io.model_files import read_model
from cestlearn.io.onnx_files import write_onnx
from cestlearn.io.output_folders import Outcome, results_folder
from cestlearn.io.writers import Cell, write_csv
from cestlearn.models.card import UNSTATED, ModelCard
from cestlearn.models.cautions import check_usage
from cestlearn.models.linear import LinearProjection
from cestlearn.physics.bloch_mcconnell import GAMMA_HZ_PER_UT
from cestlearn.report.savings import savings_sentence, sensitivity_sentences
from cestlearn.settings.scans import Export
from cestlearn.settings.validation import validate

Row = dict[str, Cell]
_ONNX = "model.onnx"


def export(model: Any, out: str | Path, module: Any = None, **options: Any) -> Path:
    """Write what `cestlearn export` writes for a `Run` or a model's path, and return the folder.

    `options` are `onnx`, `offset_unit`, `frequency_mhz` and `overwrite`.
    """
    settings = validate(Export, options | {"out": out}, "`{}`".format)
    path, module = getattr(model, "model_path", model), module or getattr(model, "module", None)
    run(Path(path), settings, module)
    return settings.out


def run(model_path: Path, settings: Export, module: Any = None) -> Outcome:
    """Write a model's offset lists, its table of inputs, and its coefficients or ONNX file."""
    if settings.onnx:
        require_extra("onnx", "`onnx`", "onnx", "onnxscript")
    model, card = read_model(model_path, module)
    mhz = _frequency_mhz(settings, card) if settings.offset_unit == "hz" else None
    inputs = card.protocol.at(model.inputs)
    plans = card.schedule.series if card.schedule else ()
    acquired = [(plan, positions) for plan in plans if (positions := plan.needed(inputs))]
    frames = [row for plan, at in acquired for row in _frame_rows(card, plan, at)]
    table = [["file", "frames", "of which for normalisation"]]
    config = settings.model_dump(mode="json", exclude={"out"})  # It is shared, so it names no path.
    with results_folder(settings, "export", config) as folder:
        labels, main = _labels(card, model.inputs, frames), "inputs.csv"
        write_csv(folder / main, labels, digits=10)
        if isinstance(model, LinearProjection):
            write_coefficients(folder, model, card.target_names, labels)
            main = "coefficients.csv"
        if settings.onnx:
            write_onnx(folder / _ONNX, model, card)
        if frames:
            write_csv(folder / "frames.csv", frames, digits=10)
        for plan, positions in acquired:
            listed = [plan.frames[position] for position in positions]
            level = "" if plan.b1_ut is None else f"_{plan.b1_ut:g}uT"
            name = f"offsets{level}_{settings.offset_unit}.txt"
            offsets = [_format(frame.offset_ppm, mhz) for frame in listed]
            # Bare numbers, because sequences read no header. The name has the unit.
            (folder / name).write_text("\n".join(offsets) + "\n", encoding="ascii")
            table.append([name, str(len(listed)), str(sum(frame.normalises for frame in listed))])
    notes = [savings_sentence(card, model.inputs), *sensitivity_sentences(model.sensitivity)]
    if maps := [entry.kind for entry in inputs if entry.kind in B1_MAPS]:
        notes.append(f"The model also needs: {', '.join(maps)}.")
    if settings.onnx:
        notes.append(f"{settings.out / _ONNX} takes the inputs in the order of inputs.csv.")
    elif not model.is_linear:
        notes.append("A network has no coefficients. Add `onnx=True` to use it in other programs.")
    if mhz:
        notes.append(f"Hz are for {mhz:g} MHz, which is {mhz / GAMMA_HZ_PER_UT:.2f} T.")
    _check_lists(card, [plan for plan, _ in acquired])
    check_usage(model, card)
    return Outcome(
        "Offset lists" if acquired else "The model has no offsets to list.",
        table if acquired else [],
        settings.out / main,
        notes,
    )


def _frequency_mhz(settings: Export, card: ModelCard) -> float:
    """Return the user's frequency, if it is of the model's field, or else that of its scans."""
    with about("`frequency_mhz` does not suit the model"):
        card.conditions.joined(Conditions(settings.frequency_mhz))
    if not (mhz := settings.frequency_mhz or card.conditions.frequency_mhz):
        raise InputError("the model does not know its scanner. For Hz, give `frequency_mhz`.")
    return mhz


def _frame_rows(card: ModelCard, plan: SeriesPlan, positions: Sequence[int]) -> Iterator[Row]:
    for number, position in enumerate(positions, 1):
        frame = plan.frames[position]
        yield {
            "b1_ut": plan.b1_ut,
            "offset_ppm": frame.offset_ppm,
            "short_scan_frame": number,
            "full_scan_frame": position + 1 if card.recorded_schedule else None,
            "use": "m0" if frame.is_m0 else "baseline" if frame.normalises else "input",
        }


def _labels(card: ModelCard, columns: Sequence[int], frames: Sequence[Row]) -> list[Row]:
    """Say where a user finds each input. Only matrices have columns that the user knows."""
    first = {(f["b1_ut"], f["offset_ppm"]): f for f in reversed(frames) if f["use"] != "m0"}
    labels = []
    for column in columns:
        entry = card.protocol.inputs[column]
        label: Row = {"kind": entry.kind, "b1_ut": entry.b1_ut, "offset_ppm": entry.offset_ppm}
        frame = first.get((entry.b1_ut, entry.offset_ppm), {})
        label |= {key: frame.get(key) for key in ("short_scan_frame", "full_scan_frame")}
        labels.append(label if card.pools else label | {"column": column + 1})
    return labels


def _format(offset_ppm: float, frequency_mhz: float | None) -> str:
    if not frequency_mhz:
        return f"{offset_ppm:.10g}"
    # A model keeps its offsets to four decimals of a ppm, which would turn 4000 Hz into 3999.99.
    hz = offset_ppm * frequency_mhz
    return f"{round(hz) if abs(hz - round(hz)) <= 5e-5 * frequency_mhz else round(hz, 2):.10g}"


def _check_lists(card: ModelCard, plans: Sequence[SeriesPlan]) -> None:
    for assumption in card.schedule.assumptions if card.schedule and plans else ():
        caution(assumption)
    if not all(plan.has_reference for plan in plans):
        caution("The lists have no M0 frame. Acquire M0 as for the training scans.")
    if card.m0_frames and any(f.is_m0 and f.normalises for plan in plans for f in plan.frames):
        caution(
            "M0 frames are listed at the offsets that they had in training, and frames.csv says "
            "which they are. Acquire them as you did then."
        )
    if plans and card.normalisation == UNSTATED:
        caution("The matrices' normalisation was not stated. Add any frames that it needs.")
