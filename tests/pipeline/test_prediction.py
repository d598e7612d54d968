import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch

from cestlearn import InputError, Status, load_model
from references.scans import load, save, save_offsets

pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.fixture
def patient(cohort):
    """The patient's frames and offsets at each B1 level."""
    folder = cohort / "tumour_1"
    offsets = np.loadtxt(folder / "offsets_1.txt")
    return {b1: (load(folder / f"cest_{n}.nii.gz"), offsets) for n, b1 in ((1, 0.72), (2, 1.0))}


@pytest.fixture
def command(cohort, trained):
    def build(levels, model="model", maps=("b1_map", "b1_readout_map")):
        arguments = ["predict", trained / f"{model}.safetensors", "--out=maps"]
        for b1, (images, offsets) in levels.items():
            arguments += [
                save(f"{b1}.nii", images),
                "--offsets",
                save_offsets(f"{b1}.txt", offsets),
            ]
        for name in maps:
            values = load(cohort / f"tumour_1/{name}.nii.gz")
            arguments += [f"--{name.replace('_', '-')}", save(f"{name}.nii", values)]
        return [*arguments, "--b1-ut", *levels]

    return build


def amide_in_run(trained):
    return load(trained / "maps/tumour_1/rowlasso/amide_amplitude.nii.gz")


def test_a_table_gives_the_maps_of_the_run(cohort, trained, run):
    run("predict", trained / "model.safetensors", "--table", cohort / "subjects.csv", "--out=maps")
    np.testing.assert_array_equal(
        load("maps/tumour_1/amide_amplitude.nii.gz"), amide_in_run(trained)
    )


def test_the_model_is_a_projection_of_the_uncorrected_spectra(cohort, trained, patient):
    columns = [
        load(cohort / f"tumour_1/{n}.nii.gz")[12, 15, 1:2] for n in ("b1_map", "b1_readout_map")
    ]
    for images, _ in patient.values():
        signal = images[12, 15, 1]
        columns.append((signal / np.linspace(signal[0], signal[-1], 56))[1:-1])
    model = load_model(trained / "model.safetensors")
    predicted = model.predict(np.concatenate(columns)[model.inputs])
    amide = predicted[model.card.target_names.index("amide_amplitude")]
    assert amide == pytest.approx(amide_in_run(trained)[12, 15, 1], abs=1e-6)


def test_a_nan_voxel_affects_only_itself(trained, patient, command, run):
    patient[1.0][0][12, 15, 1, 30] = np.nan
    run(*command(patient))
    expected = amide_in_run(trained)
    expected[12, 15, 1] = np.nan
    np.testing.assert_array_equal(load("maps/amide_amplitude.nii.gz"), expected)
    assert load("maps/status.nii.gz")[12, 15, 1] == Status.NOT_FINITE


def test_another_protocol_is_refused(patient, command, refusal):
    low, (images, offsets) = patient[0.72], patient[1.0]
    keep = offsets != 3.5
    assert "outside the protocol" in refusal(*command({0.72: low, 1.0: (images, offsets * 1.05)}))
    assert "B1 is 2 µT" in refusal(*command({0.72: low, 2.0: (images, offsets)}))
    assert "at 1 µT" in refusal(*command({0.72: low}))
    without_frame = {0.72: low, 1.0: (images[..., keep], offsets[keep])}
    assert "lacks these inputs: 3.5 ppm at 1 µT." in refusal(*command(without_frame, "baseline"))
    assert "b1_readout_map" in refusal(*command(patient, "baseline", maps=["b1_map"]))
    assert "not by the baseline" in refusal(*command(patient), "--normalisation=baseline")


def test_other_saturation_at_the_same_offsets_is_refused(patient, command, run, refusal):
    assert "standard deviations" not in run(*command(patient))
    stronger = {b1: (images**4, offsets) for b1, (images, offsets) in patient.items()}
    assert "standard deviations" in refusal(*command(stronger), "--overwrite")


def test_damaged_foreign_and_newer_model_files_are_refused(trained):
    source = trained / "model.safetensors"
    tensors = safetensors.torch.load_file(source)
    with safetensors.safe_open(source, "pt") as file:
        newer = json.loads(file.metadata()["cestlearn"]) | {"format_version": 99}
    for content, message in [
        (source.read_bytes()[:-8], "damaged"),
        (safetensors.torch.save(tensors), "not a cestlearn model"),
        (safetensors.torch.save(tensors, {"cestlearn": json.dumps(newer)}), "Upgrade"),
    ]:
        Path("model.safetensors").write_bytes(content)
        with pytest.raises(InputError, match=message):
            load_model("model.safetensors")
