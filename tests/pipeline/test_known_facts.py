"""What is known about a scan is used: its field, its B1, its header and the units of its maps."""

import json
from pathlib import Path

import numpy as np
import pytest

import cestlearn
from cestlearn import InputError
from references.scans import FRAME_OFFSETS, raw_images, save, save_offsets, write_rows

pytestmark = [
    pytest.mark.filterwarnings("ignore::cestlearn.CestWarning"),
    pytest.mark.usefixtures("without_figures"),
]
OFFSETS, SHAPE = np.array(FRAME_OFFSETS), raw_images().shape[:3]
FIELD = np.linspace(0.85, 1.15, np.prod(SHAPE)).reshape(SHAPE)


def scan_file(name, seed=0, **sidecar):
    Path(f"{name}.json").write_text(json.dumps({"offsets_ppm": OFFSETS.tolist()} | sidecar))
    return save(f"{name}.nii", raw_images(seed=seed))


def table(*names):
    return write_rows(Path("t.csv"), [{"subject": n, "images": f"{n}.nii"} for n in names])


@pytest.mark.parametrize(
    ("mhz", "low", "high", "preset"),
    [
        (None, -100, 100, "five_pool_7t"),
        (298, -100, 100, "five_pool_7t"),
        (123.26, -100, 100, "four_pool_3t"),
        (127.7, -2, 100, "downfield_3t"),
        (None, -2, 100, "downfield_7t"),
        (298, -100, 1.2, "upfield_7t"),
    ],
)
def test_the_pools_follow_the_field_and_the_offsets(mhz, low, high, preset):
    kept = ((low <= OFFSETS) & (high >= OFFSETS)) | (abs(OFFSETS) > 200)
    scan = cestlearn.load_scan(raw_images()[..., kept], OFFSETS[kept], frequency_mhz=mhz)
    auto, named = (cestlearn.fit_scan(scan, pools=pools) for pools in ("auto", preset))
    assert list(auto) == list(named) and preset in " ".join(auto.steps)
    np.testing.assert_array_equal(auto["mt_amplitude"], named["mt_amplitude"])
    assert cestlearn.load_maps(auto.save("maps")).pools == named.pools


def test_a_pool_that_the_offsets_touch_is_never_dropped_and_a_far_frame_is_no_side():
    with pytest.raises(InputError, match="amide pool"):
        cestlearn.fit_scan(raw_images()[..., OFFSETS < 2.9], OFFSETS[OFFSETS < 2.9])
    kept = (OFFSETS > -1.2) | (OFFSETS < -90)
    assert "noe_amplitude" not in cestlearn.fit_scan(raw_images()[..., kept], OFFSETS[kept])


def test_a_sequence_file_tells_the_field_and_a_named_m0_contradicts_no_header():
    listed = " ".join(map(str, OFFSETS))
    Path("a.seq").write_text(f"[DEFINITIONS]\nFREQ 127.7\noffsets_ppm {listed}\n")
    assert "four_pool_3t" in " ".join(cestlearn.fit_scan(raw_images(), "a.seq").steps)
    is_m0 = abs(OFFSETS) > 200
    cestlearn.fit_scan(
        scan_file("a"), OFFSETS * ~is_m0, m0_frames=(is_m0.nonzero()[0] + 1).tolist()
    )


def test_maps_whose_unit_is_in_doubt_are_refused():
    levels = [scan_file("a", b1_ut=0.72), scan_file("b", 1, b1_ut=1)]
    with pytest.raises(InputError, match="as if it were in µT"):
        cestlearn.load_scan(levels, b1_map=0.86 * FIELD)
    cestlearn.load_scan(levels, b1_map=0.86 * FIELD, b1_map_unit="relative")
    Path("b0.json").write_text('{"Units": "rad"}')
    with pytest.raises(InputError, match="unit 'rad'"):
        cestlearn.load_scan("a.nii", b0_map=save("b0.nii", FIELD - 1))


def test_a_3_t_cohort_gets_3_t_pools_and_a_model_that_knows_it_is_simulated():
    options = {"n_healthy": 1, "n_tumour": 0, "shape": (12, 14, 1), "protocol": "deepcest_3t"}
    run = cestlearn.train(
        cestlearn.simulate("study", **options), "linear", split="none", pathology=0
    )
    card = run.model.card
    assert (
        card.target_settings["pools"] == "four_pool_3t" and "amine_width" not in card.target_names
    )
    assert card.simulated and card.conditions.frequency_mhz == 123.26


def test_one_table_has_one_set_of_pools_and_each_scan_once(refusal):
    scan_file("a", frequency_mhz=298), scan_file("b", 1, frequency_mhz=123.26)
    assert "four_pool_3t suit 'b'" in refusal("fit", "--table", table("a", "b"), "--out=maps")
    write_rows(Path("t.csv"), [{"subject": name, "images": "a.nii"} for name in "ab"])
    assert "same images" in refusal("fit", "--table", "t.csv", "--out=twins")


def test_inspect_names_what_would_stop_the_fit(run):
    kept = abs(OFFSETS - 2.2) > 0.7  # The amine pool has no sample.
    np.savetxt("w.txt", OFFSETS[kept])
    printed = run("inspect", save("a.nii", raw_images()[..., kept]), "--offsets=w.txt")
    assert "Missing: for a fit" in printed and "Nothing is missing" not in printed


def test_a_model_refuses_another_field_or_b1():
    scan_file("a"), scan_file("b", 1, frequency_mhz=300, b1_ut=0.7)
    options = {"model": "linear", "split": "none", "pathology": 0}
    run = cestlearn.train(table("a", "b"), **options)
    cestlearn.predict_scan(run, scan_file("near", frequency_mhz=297.2))
    for stated, words in ({"frequency_mhz": 128}, "128 MHz"), ({"b1_ut": 2}, "B1 is 2 µT"):
        with pytest.raises(InputError, match=words):
            cestlearn.predict_scan(run, scan_file("c", 2, **stated))
        with pytest.raises(InputError, match=words):
            cestlearn.evaluate(run, table("c"))
        with pytest.raises(InputError, match=words):
            cestlearn.train(table("a", "b", "c"), targets={"pools": "five_pool_7t"}, **options)
    with pytest.raises(InputError, match="128 MHz"):
        cestlearn.export(run, "lists", offset_unit="hz", frequency_mhz=128)
    (listed,) = cestlearn.export(run, "lists", offset_unit="hz").glob("offsets*")
    np.testing.assert_allclose(np.loadtxt(listed), 300 * OFFSETS, atol=0.02)


def test_a_test_subject_does_not_define_the_models_field():
    rows = [
        {"subject": "a", "images": scan_file("a"), "role": "train"},
        {"subject": "b", "images": scan_file("b", 1, frequency_mhz=298), "role": "test"},
    ]
    run = cestlearn.train(write_rows(Path("t.csv"), rows), "linear", split="none", pathology=0)
    assert run.model.card.conditions.frequency_mhz is None


def test_whole_hz_are_exported_as_they_were_given():
    hz = np.round(OFFSETS * 300 + 1)
    np.savetxt("hz.txt", hz, header="Hz")
    write_rows(
        Path("t.csv"),
        [{"subject": "a", "images": save("a.nii", raw_images()), "offsets": "hz.txt"}],
    )
    run = cestlearn.train("t.csv", "linear", data={"frequency_mhz": 300}, split="none", pathology=0)
    (listed,) = cestlearn.export(run, "lists", offset_unit="hz").glob("offsets*")
    np.testing.assert_array_equal(np.loadtxt(listed), hz)


@pytest.mark.parametrize("given", [{"frequency_mhz": 128}, {"b1_ut": 2}, {"offsets": -OFFSETS}])
def test_contradicting_a_header_needs_an_override(given):
    file = scan_file("a", frequency_mhz=298, b1_ut=0.7)
    with pytest.raises(InputError, match="override_header"):
        cestlearn.load_scan(file, **given)
    series = cestlearn.load_scan(file, override_header=True, **given).series[0]
    used = {"frequency_mhz": series.header.frequency_mhz, "b1_ut": series.b1_ut}
    ((name, value),) = given.items()
    np.testing.assert_array_equal((used | {"offsets": series.offsets_ppm})[name], value)
    cestlearn.load_scan(file, OFFSETS, frequency_mhz=298.1, b1_ut=0.72)


@pytest.mark.parametrize(
    ("kind", "unit", "factor"),
    [("b1", "µT", 0.7), ("b1", "percent", 100), ("b0", "Hz", 298)],
)
def test_a_map_in_any_stated_unit_is_the_same_map(kind, unit, factor):
    file, plain = scan_file("a", frequency_mhz=298, b1_ut=0.7), FIELD - (kind == "b0")

    def read(**options):
        options |= {f"{kind}_map": save("map.nii", plain * factor), "mask": np.ones(SHAPE)}
        scan = cestlearn.load_scan(file, **options)
        return scan.b1_map if kind == "b1" else scan.series[0].b0_map_ppm

    with pytest.raises(InputError, match=f"{kind}_map_unit"):
        read()
    np.testing.assert_allclose(read(**{f"{kind}_map_unit": unit}), plain.ravel(), atol=1e-6)
    Path("map.json").write_text(json.dumps({"Units": unit}))
    np.testing.assert_allclose(read(), plain.ravel(), atol=1e-6)


def test_a_mask_or_a_t1_map_is_no_b1_map_and_a_dark_frame_no_m0():
    images, offsets = save("a.nii", raw_images()), save_offsets("w.txt")
    for wrong, words in (FIELD > 0.9, "mask"), (np.where(FIELD > 1.12, 3.8, FIELD), "T1 map"):
        with pytest.raises(InputError, match=words):
            cestlearn.load_scan(images, offsets, b1_map=wrong)
    dark = int(np.argmin(abs(OFFSETS + 9))) + 1
    with pytest.raises(InputError, match=f"frame {dark} is named as M0"):
        cestlearn.fit_scan(images, offsets, m0_frames=[dark])
