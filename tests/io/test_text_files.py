"""Offset lists, subjects tables and pool files, as people save them."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies

from cestlearn import InputError, Parameter
from cestlearn.io.offsets import read_offsets
from cestlearn.io.pool_files import load_pools
from cestlearn.io.subjects import read_subjects
from cestlearn.io.text import read_text
from cestlearn.io.writers import write_csv
from references.scans import read_rows


def saved(name, text):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Path(name)


@given(strategies.text("µü−±é#[,3 \n"))
def test_unicode_is_never_misread_however_short(text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        for sample in (text, text[:2], f",−{text}", f"# coding: cp1252\n{text}"):
            assert read_text(saved("a.txt", sample.encode(encoding))) == sample


def offsets_in(text, *options):
    return read_offsets(str(saved("offsets.txt", text)), *options).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "-300\n-1.5\n0\n1.5\n3\n",
        "-300 -1.5\t0  1.5 3",
        "-300,-1.5,0,1.5,3",
        "\ufeffoffset (ppm)\r\n-300\r\n-1.5\r\n\r\n0\r\n1.5\r\n3\r\n",
        "Protocol 7 T, version 2\noffsets_ppm\n-300\n-1.5\n0\n1.5\n3",
        "# at 298 MHz, B1 = 42 Hz\n-300 # M0\n-1.5 % low\n0\n+1.5\n3e0",
        "w = [-300, -1.5, ...\n 0, 1.5, 3];",
        "offsets_ppm -300 -1.5 0 1.5 3",
        "[-300 -1.5 : 1.5 : 3]",
        "-300\n-1,5\n0\n1,5\n3",
        "-300;-1,5;0;1,5;3",
        '"−300"\n"−1,5"\n"0"\n"1,5"\n"3"',
        "-300 ppm\n-1.5ppm\n0 ppm\n1.5 ppm\n3 ppm",
    ],
)
def test_offset_lists(text):
    assert offsets_in(text) == [-300, -1.5, 0, 1.5, 3]


def test_commas_between_whole_numbers_separate_them():
    assert offsets_in("-2,-1,0,1,2") == offsets_in("-2, -1, 0, 1, 2") == [-2, -1, 0, 1, 2]


def test_a_range_keeps_its_end_despite_rounding():
    np.testing.assert_allclose(offsets_in("-0.3:0.1:0.3"), np.linspace(-0.3, 0.3, 7), atol=1e-12)


def test_hz_by_header_or_by_option():
    hz = "-1050\n0\n300\n1050"
    assert offsets_in(f"Hz\n{hz}", None, 300) == offsets_in(hz, "hz", 300) == [-3.5, 0, 1, 3.5]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("-1050 -300 0 300 1050", (), "look like Hz"),
        ("-3.5 -1 0 1 3.5", ("hz", 300), "in ppm already"),
        ("offset_hz\n-1050\n0", (), "`frequency_mhz`"),
        ("ppm\n-3\n0", ("hz", 300), "says ppm"),
        ("# ppm, from Hz\n-3\n0", (), "both"),
        ("-3\n0\n1.2.3", (), "line 3"),
        ("NaN\n-3\n0", (), "line 1"),
        ("-1,050\n-600\n-300\n0\n300\n1,050", ("hz", 300), "thousands"),
        ("-1.050\n0\n500\n1.050", ("hz", 300), "thousands"),
        ("offset (kHz)\n-1\n0", (), "kHz"),
        ("(3.5)\n(1)\n0\n1", (), "minus sign"),
        ("5:1:-5", (), "range"),
        ("0:1e-9:5", (), "range"),
        ("# nothing", (), "no numbers"),
        ("0 " * 10_001, (), "limit"),
        (b"PK\x03\x04\x81\x00", (), "UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_doubtful_offset_lists_are_refused(text, options, message):
    with pytest.raises(InputError, match=f"offsets.txt.*{message}"):
        offsets_in(text, *options)


TABLE = "subject,images,offsets,b1_ut,mask,role\n007,d/a.nii,d/w.txt,0.5,d/m.nii,test\n007,d/b.mat:S.z,d/w.txt,1,,\n"  # noqa: E501


def subjects_in(text):
    Path("study/d").mkdir(parents=True, exist_ok=True)
    for name in ("a.nii", "b.mat", "w.txt", "m.nii"):
        Path("study/d", name).touch()
    return read_subjects(saved("study/subjects.csv", text))


def test_rows_of_one_subject_are_its_b1_levels():
    (subject,) = subjects_in(TABLE)
    assert (subject.subject, subject.role, subject.mask) == ("007", "test", "study/d/m.nii")
    levels = [(series.images, series.b1_ut) for series in subject.series]
    assert levels == [("study/d/a.nii", 0.5), ("study/d/b.mat:S.z", 1.0)]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace("0.5", "0,5"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", " , "),
        TABLE.replace("subject,images", "Subject,IMAGES").replace("b1_ut", "B1 (µT)"),
        "My study, 2026\n\n" + TABLE.replace("\n", "\n,,,,,\n"),
        TABLE.replace("/", "\\").replace("test", "Test"),
        TABLE.replace("role", "role,age,notes").replace("test", 'test,41,"a, b"'),
    ],
)
def test_tables_as_spreadsheets_save_them(text):
    assert subjects_in(text) == subjects_in(TABLE)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_text_as_windows_saves_it(encoding, line_end):
    table = TABLE.replace("007", "Müller").replace("b1_ut", "B1 (µT)").replace("\n", line_end)
    (subject,) = subjects_in(table.encode(encoding))
    assert subject.subject == "Müller" and [s.b1_ut for s in subject.series] == [0.5, 1]
    assert offsets_in(f"\u20133,5{line_end}0{line_end}3,5".encode(encoding)) == [-3.5, 0, 3.5]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mask", "masks", "Did you mean 'mask'"),
        ("mask", "brain_mask", "Did you mean 'mask'"),
        ("role", "split", "Name it 'role'"),
        ("\n007,d/b", "\n#007,d/b", "subject or a comment"),
        ("d/a.nii", "~a.nii", "does not exist"),
        ("role", "mask", "twice"),
        ("offsets", "w", "no column 'offsets'"),
        ("test", "tets", "Did you mean 'test'"),
        ("0.5", "1", "own B1 level"),
        ("0.5", "low", "line 2: b1_ut"),
        ("0.5", "0,5", "more cells"),
        ("d/a.nii", "d/c.nii", "line 2: study/d/c.nii does not exist"),
        ("1,,", "1,,train", "two values for 'role'"),
        ("007", "../x", "cannot name a folder"),
        ("\n007,d/a", "\n,d/a", "'subject' cell is empty"),
    ],
)
def test_doubtful_tables_are_refused(old, new, message):
    with pytest.raises(InputError, match=f"subjects.csv.*{message}"):
        subjects_in(TABLE.replace(old, new))


POOLS = """
baseline: 1
exclude_ppm: [[-0.5, 0.5]]
pools:
  Water:
    amplitude: {start: 0.9, min: 2e-2, max: 1}
    width: 1.4
    center: 0
    plateau_ppm: 0.3
  PCr:
    amplitude: {start: 0.02, min: 0, max: 0.2}
    width: 0.5
    centre: 2.6
    relative_to_water: yes
"""


def test_pool_file():
    table = load_pools(saved("pools.yaml", POOLS))
    assert table.free_names == ("water_amplitude", "PCr_amplitude")
    assert table.pools[0].amplitude == Parameter(0.9, 0.02, 1)
    assert table.pools[0].plateau_ppm == 0.3 and table.exclude_ppm == ((-0.5, 0.5),)
    assert table.pools[1].center == Parameter.fixed(2.6) and table.pools[1].relative_to_water


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "start: 0.02",
            "start: 0.5",
            r"PCr_amplitude starts at 0.5, outside its bounds \[0, 0.2\]",
        ),
        ("start: 0.02", "start: 0,02", "decimals with a point"),
        ("max: 0.2", "max: 1e99", "within"),
        ("width: 0.5", "widht: 0.5", "Did you mean 'width'"),
        ("    width: 0.5\n", "", "lacks 'width'"),
        ("PCr", "Water", "appears twice"),
        ("width: 0.5", "width: [0.5, 0.2, 1]", "start, min, max"),
        ("[[-0.5, 0.5]]", "[-0.5, 0.5]", "list of pairs"),
        ("max: 1}", "max: 1", "not valid YAML"),
    ],
)
def test_doubtful_pool_files_are_refused(old, new, message):
    with pytest.raises(InputError, match=f"pools.yaml.*{message}"):
        load_pools(saved("pools.yaml", POOLS.replace(old, new)))


def test_names_stay_text_in_a_spreadsheet():
    write_csv(Path("table.csv"), [{"subject": "=1+1", "bias": -0.5}])
    assert read_rows(Path("table.csv")) == [{"subject": "'=1+1", "bias": "-0.5"}]
