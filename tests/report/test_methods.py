"""The methods paragraph says what ran, and nothing else."""

import html
import re
from pathlib import Path

import numpy as np
import yaml

import cestlearn
from cestlearn.plot.quality import quality_maps
from cestlearn.report.methods.fits import scan_sentences
from cestlearn.report.methods.paragraph import REFERENCES, merged, methods_section
from cestlearn.report.methods.preparation import processing
from references.scans import OFFSETS, random_spectra

Z = random_spectra((6, 5, 1), noise=0.003)
ROOT = Path(__file__).parents[2]


def fitted(images=Z, offsets=OFFSETS, **options):
    usual = {"pools": "five_pool_7t", "motion_correction": False, "mask": np.ones(Z.shape[:3])}
    return cestlearn.fit_scan(images, offsets, **usual | options)


def section_of(maps):
    section = methods_section(scan_sentences(maps))
    return section.quotation, " ".join(section.references)


def test_a_default_fit_claims_no_step_that_it_did_not_take():
    text, references = section_of(fitted(b1_map=np.ones(Z.shape[:3])))
    assert (
        f"{len(OFFSETS)} offsets from −100 to 100 ppm" in text and "normalised beforehand" in text
    )
    assert "5 Lorentzian lines [1]" in text and "amide (3 to 4 ppm)" in text
    assert "16 free parameters" in text and "voxel by voxel" in text and "water dip" in text
    assert not re.search("B1|principal|KALE|AREX|MHz|mask|Motion", text)
    assert references.startswith("Zaiss M, Schmitt B") and "KALE" not in references


def test_every_option_that_ran_is_named_with_its_value():
    raw = 500 * np.concatenate([np.ones_like(Z[..., :1]), Z], axis=3)
    options = {"method": "kale", "k": 4, "pca": 7, "b0_correction": False, "t1_s": 1.7}
    maps = fitted(raw, [-300, *OFFSETS], frequency_mhz=297.2, skip_frames=5, **options)
    text, references = section_of(maps)
    for words in ("at 297 MHz", "the M0 frame", "1 was not used", "B0 was not corrected"):
        assert words in text
    assert "keeping 7 components" in text and "K = 4" in text and "T1 of 1.7 s" in text
    assert "(KALE)" in references and "Adaptive denoising" in references
    assert not any(step in text for step in maps.steps), "a step has no rule, or was reworded"


def test_other_signal_models_are_described_as_what_they_are():
    known = {"t1_s": 1.5, "saturation_s": 2, "b1_ut": 0.8, "frequency_mhz": 300}
    text, references = section_of(fitted(pools="plof_brain", **known))
    assert "(PLOF) [1]" in text and "guanidine" in text and "the T1 of water as 1.5 s" in text
    assert "Lorentzian lines" not in text and references.startswith("Chen L")
    text, _ = section_of(fitted(pools="none"))
    assert "No pools were fitted" in text and "MTRasym" in text and "Levenberg" not in text


def test_a_given_b0_map_is_named_and_drawn_beside_the_dip():
    shift = np.linspace(-0.3, 0.3, 30).reshape(6, 5, 1)
    z = 1 - 0.9 / (1 + (np.array(OFFSETS) - shift[..., None]) ** 2)
    maps = fitted(z, pools="none", b0_map=shift + 0.04)
    assert "separate B0 map" in section_of(maps)[0] and "water dip" not in section_of(maps)[0]
    given, dip = quality_maps(maps.quality).figure().axes[0].images[2:4]
    np.testing.assert_allclose(given.get_array(), shift[..., 0] + 0.04, atol=1e-6)
    np.testing.assert_allclose(dip.get_array(), shift[..., 0], atol=0.015)
    assert given.get_clim() == dip.get_clim()
    assert "Novel step." in processing(maps.quality, ["Novel step"], corrects=False)


def test_scans_that_differ_are_counted():
    scans = [["A.", "C."], ["A.", "B.", "C."], ["A.", "C."]]
    assert merged(scans) == ["A.", "B (in 1 of 3 scans).", "C."]


def test_a_training_report_ends_with_its_methods(trained):
    page = html.unescape((trained / "report.html").read_text(encoding="utf-8"))
    heading, text = page.rpartition("<summary>")[2].split("</summary>")
    assert heading == "Methods" and "[@" not in text
    assert "were simulated" in text and "Z-B1 correction" in text and "virtual lesions" in text
    assert "kept 20 of the 110 inputs, selected by the row-wise LASSO" in text
    assert "voxels of 3 subjects" in text and "leaving out each training subject" in text
    quotation, *references = text.split('class="reference">')
    cited = list(dict.fromkeys(re.findall(r"\[\d+\]", quotation)))
    assert cited == [reference.split()[0] for reference in references]


def test_every_citation_has_its_reference_and_the_citation_file_is_current():
    files = [*(ROOT / "cestlearn").glob("report/**/*.py"), *ROOT.glob("cestlearn/analyses/*/*.py")]
    code = "".join(path.read_text(encoding="utf-8") for path in files)
    assert set(re.findall(r"\[@(\w+)\]", code)) == set(REFERENCES)
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text(encoding="utf-8"))
    assert citation["version"] == cestlearn.__version__
