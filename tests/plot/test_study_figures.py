"""Figures of many scans, from Python and from the command, against NumPy and SciPy."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.stats
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg

from cestlearn import Maps, load_maps, plot
from cestlearn.core.scan import Grid, ParameterMaps
from cestlearn.evaluation.regions import Curves, Estimate, RegionResult, RegionSpectrum
from cestlearn.physics.presets import PRESETS
from cestlearn.plot.colours import pool_colours
from references.scans import OFFSETS, random_spectra, save
from references.scipy_fit import lorentzians

PPM = np.linspace(-6, 6, 25)


def scan(name, value, **columns):
    """A scan whose amide map is about `value`, and whose region's spectrum is `value` * offset."""
    status, values = torch.zeros(48, dtype=torch.uint8), value + torch.linspace(0, 0.01, 48)
    curves = Curves(PPM, PPM * np.nan, {})
    spectrum = RegionSpectrum(value * PPM, np.full(25, 0.02), curves, curves)
    return Maps(
        name,
        Grid(torch.ones(6, 4, 2, dtype=torch.bool)),
        ParameterMaps(("amide_amplitude",), values[:, None], status),
        stored_results={"all": RegionResult(48, {"amide_amplitude": Estimate(value)}, spectrum)},
        config={"subjects": [{"columns": columns}]},
    )


def panels(figure):
    return [image for image in figure.axes[0].images if image.get_array().shape[1] > 1]


def test_time_points_stand_in_columns_on_one_scale_and_a_missing_one_leaves_a_gap():
    places = [("a", "24"), ("a", "0.5"), ("a", "3"), ("b", "24"), ("b", "0.5")]
    scans = [scan(f"s{n}", n, animal=who, time_h=time) for n, (who, time) in enumerate(places)]
    figure = plot.maps(scans, "amide")
    words = {text.get_text(): text.get_position() for text in figure.texts}
    assert words["0.5 h"][0] < words["3 h"][0] < words["24 h"][0]
    for image in panels(figure):
        who, time = places[int(image.get_array().min())]
        left, _, bottom, top = image.get_extent()
        assert left == words[f"{time} h"][0] and top < words[who][1] < bottom
        assert image.get_clim() == pytest.approx((0, 4.01), abs=0.001)
    assert len(figure.axes[0].images) == 5 + 1


@pytest.mark.parametrize(("count", "slices"), [(1, "all"), (30, None), (7, "all")])
def test_any_number_of_scans_fits_the_page_and_nothing_overlaps(count, slices):
    scans = [scan(f"a_patient_with_a_long_name_{n}", n, group="xy"[n > 1]) for n in range(count)]
    figure = plot.maps(scans, "amide", slice=slices)
    FigureCanvasAgg(figure)
    boxes = [
        part.get_window_extent().padded(-0.6) for part in (*figure.axes[0].images, *figure.texts)
    ]
    assert len(panels(figure)) == count * (2 if slices else 1)
    assert figure.get_figwidth() * 25.4 <= 180
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_a_groups_spectrum_has_the_interval_of_its_subjects_who_each_count_once():
    values = [0.1, 0.3, 0.5, 0.9, 2.0]
    scans = [
        scan(f"s{n}", value, animal="aabcd"[n], group="xxxxy"[n]) for n, value in enumerate(values)
    ]
    (axes,) = plot.region_spectra(scans, ppm=(4, 1)).axes
    ppm, mean = axes.lines[0].get_data()
    np.testing.assert_allclose([ppm, mean], np.outer([1, 1.6 / 3], np.arange(1, 4.1, 0.5)))
    (band,) = (collection.get_paths()[0].vertices for collection in axes.collections)
    interval = scipy.stats.ttest_1samp([0.2, 0.5, 0.9], 0).confidence_interval()
    np.testing.assert_allclose(np.unique(band[band[:, 0] == 1, 1]), interval)
    assert axes.get_xscale() == "linear" and axes.xaxis_inverted()


def test_one_region_over_time_is_overlaid_and_mtr_asym_has_its_sign():
    scans = [scan(f"rat_repeat_{n}", n) for n in (1, 2)]
    (axes,) = plot.region_spectra(scans, curve="mtr_asym", titles=["before", "after"]).axes
    assert [line.get_label() for line in axes.lines] == ["before", "after"]
    ppm, asymmetry = axes.lines[1].get_data()
    np.testing.assert_allclose(asymmetry, -4 * ppm, atol=1e-5)


def test_region_values_follow_the_time_column():
    figure = plot.region_values([scan(f"s{day}", day / 10, day=str(day)) for day in (7, 1, 3)])
    np.testing.assert_allclose(figure.axes[0].lines[-1].get_data(), [(1, 3, 7), (0.1, 0.3, 0.7)])


def test_a_stored_fit_is_drawn_between_its_offsets():
    table = PRESETS["five_pool_7t"]
    start = torch.tensor(table.limits[0]).repeat(6, 1)
    status, offsets = torch.zeros(6, dtype=torch.uint8), torch.tensor(OFFSETS)
    maps = Maps(
        "a",
        Grid(torch.ones(3, 2, 1, dtype=torch.bool)),
        ParameterMaps(table.columns, start, status),
        table,
    )
    curves = Curves(offsets.numpy(), lorentzians(start[0].numpy(), OFFSETS), {})
    estimates = {name: Estimate(float(v)) for name, v in zip(table.columns, start[0], strict=True)}
    result = RegionResult(6, estimates, RegionSpectrum(curves.fit, curves.fit * 0, curves, curves))
    figure = plot.spectrum(replace(maps, stored_results={"all": result}))
    ppm, fit = next(line for line in figure.axes[0].lines if line.get_label() == "fit").get_data()
    assert len(ppm) > 300
    np.testing.assert_allclose(fit, lorentzians(start[0].numpy(), ppm), atol=1e-5)


def svg_words(path):
    return [node.text for node in ElementTree.parse(path).iterfind(".//{*}text")]


def test_the_command_draws_a_folder_of_time_points(run, refusal, monkeypatch):
    monkeypatch.setattr("cestlearn.pipeline.map_folders.scan_report", lambda _: lambda path: None)
    monkeypatch.setattr("cestlearn.pipeline.map_folders.study_sections", lambda *_: [])
    z, labels = random_spectra((6, 5, 1), noise=0.003), np.zeros((6, 5, 1, 2))
    labels[:2, :, :, 0], labels[3:, :, :, 1] = 1, 2
    np.savetxt("offsets.txt", OFFSETS)
    images = save("rat.nii", np.concatenate([z, z], axis=3))
    options = ["--offsets=offsets.txt", "--repeats=each", "--pools=five_pool_7t"]
    run("fit", images, *options, "--no-motion-correction", "--out=maps")
    save("rat_drawn.nii", labels, load_maps("maps").nifti("status").affine)

    run("plot", "maps", "amide", "--labels={subject}_drawn.nii", "--out=a.svg", "--out=new/a.pdf")
    assert {"repeat 1", "repeat 2", "label_1", "label_2"} <= set(svg_words("a.svg"))
    assert Path("new/a.pdf").read_bytes().startswith(b"%PDF")
    run("plot", "maps", "--figure=region_spectra", "--ppm", 5, 1, "--out=a.svg", "--overwrite")
    assert "offset (ppm)" in svg_words("a.svg")

    earlier = Path("a.svg").read_bytes()
    for arguments, message in {
        "--out=a.svg": "a.svg exists. Choose another name, or add --overwrite",
        "--out=a.svg --overwrite amid": "Did you mean",
        "--out=b.pdf --figure=region_values --labels=rat_drawn.nii": "with --save-spectra",
        "--out=b.docx": "ends in .pdf",
        "--out=b.pdf --ppm 5 1": "the figure maps has no use for --ppm",
        "--out=b.pdf --subjects rats": "Did you mean 'rat'",
        "--out=b.pdf --figure=spectrum": "Choose one with --time-point",
        "--out=b.pdf --regions=1 --no-outlines": "either --regions or --no-outlines",
    }.items():
        assert message in refusal("plot", "maps", *arguments.split())
    assert Path("a.svg").read_bytes() == earlier and not Path("b.pdf").exists()


def test_a_pool_keeps_its_colour_between_tables_and_no_two_share_one():
    names = ["water", "amide", "noe", "mt", "glucose", "hydroxyl", "phosphocreatine"]
    colours = pool_colours(names)
    assert len(set(colours.values())) == len(names) and pool_colours(names[::-1]) == colours
    assert pool_colours(["mt", "amide"]).items() <= colours.items()


def test_many_regions_are_numbered_in_the_picture():
    labels = (torch.arange(48) // 2 + 1).masked_fill(torch.arange(48) >= 24, 0)
    words = [t.get_text() for t in plot.maps(replace(scan("a", 0.1), labels=labels)).texts]
    assert {str(number) for number in range(1, 13)} <= set(words) and "label_1" not in words
