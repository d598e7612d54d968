"""Workbooks, and subjects tables as people keep them."""

import subprocess
import sys
from pathlib import Path

import pytest
from openpyxl import Workbook

from cestlearn import InputError
from cestlearn.io.offsets import read_offsets
from cestlearn.io.subjects import read_subjects

CLEAN = (
    "subject,images,offsets,b1_ut,mask\n"
    "007,a.nii,w.txt,0.5,m.nii\n007,b.nii,w.txt,1,\nNA,c.nii,w.txt,0.5,\n"
)


def subjects_in(text):
    for name in ("a.nii", "b.nii", "c.nii", "m.nii", "w.txt"):
        Path(name).touch()
    Path("subjects.csv").write_text(text)
    return read_subjects(Path("subjects.csv"))


def with_column(heading, cell):
    return CLEAN.replace("mask", f"mask,{heading}").replace("m.nii", f"m.nii,{cell}")


def workbook(**sheets):
    book = Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return book


def test_a_workbook_gives_the_subjects_of_its_csv():
    rows = [
        ["My study"],
        [],
        [None, "Subject", "Images", "Offsets", "B1 (µT)", "Mask", "notes"],
        [None, 7, "a.nii", "w.txt", 0.5, "m.nii", 'moved, "a lot"\nat the end'],
        [None, None, "b.nii", None, 1],
        [None, "NA", "c.nii", None, 0.5],
    ]
    book = workbook(readme=[["Scanned in May"]], scans=rows)
    book["scans"]["B4"].number_format = "000"
    book["scans"].merge_cells("B4:B5")
    book["scans"].merge_cells("D4:D6")
    book.save("book.xlsx")
    assert subjects_in(CLEAN) == read_subjects(Path("book.xlsx"))


@pytest.mark.parametrize(
    "rows",
    [
        [[-300], [-3.5], [0], [1 / 3]],
        [[-300, -3.5, 0, 1 / 3]],
        [["Scan 2"], ["frame", "ppm", "note"], [1, -300, "M0\nok"], [2, -3.5], [3, 0], [4, 1 / 3]],
    ],
)
def test_a_workbook_gives_its_offsets(rows):
    workbook(readme=[["Scanned on 3 May"]], cest=rows)
    assert read_offsets("book.xlsx").tolist() == [-300, -3.5, 0, 1 / 3]


def test_one_of_several_sheets_must_be_chosen():
    workbook(cest=[[-3], [3]], wassr=[[-1], [1]])
    assert read_offsets("book.xlsx:wassr").tolist() == [-1, 1]
    with pytest.raises(InputError, match=r"Choose one, as in book\.xlsx:cest"):
        read_offsets("book.xlsx")
    with pytest.raises(InputError, match="Did you mean 'wassr'"):
        read_offsets("book.xlsx:wasr")
    workbook(old=[["subject", "images"]], new=[["subject", "images"]])
    with pytest.raises(InputError, match="old and new each hold a table"):
        read_subjects(Path("book.xlsx"))


def test_unreadable_workbooks_are_refused():
    workbook(cest=[[-3], ["=A1+1"], [3]])
    with pytest.raises(InputError, match="formula in A2"):
        read_offsets("book.xlsx")
    for name, message in [("cut.xlsx", "cannot be read as an Excel"), ("old.xls", "Save it as")]:
        Path(name).write_bytes(b"\xd0\xcf\x11\xe0")
        with pytest.raises(InputError, match=message):
            read_offsets(name)


def test_a_csv_table_needs_no_spreadsheet_library():
    subjects_in(CLEAN)
    code = (
        "import sys, pathlib; from cestlearn.io.subjects import read_subjects;"
        "read_subjects(pathlib.Path('subjects.csv')); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"openpyxl", "pandas"} & set(loaded)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",\n", ",NA\n"),
        CLEAN.replace(",\n", ",-\n"),
        CLEAN.replace("007,b", ",b"),
        with_column("#flair", "m.nii"),
        with_column("# T1", "1.2"),
        with_column("weight", "71.5"),
        with_column("notes", "~moved. " + "A long remark: " * 30 + "v1.2"),
    ],
)
def test_tables_that_mean_the_same(text):
    assert subjects_in(text) == subjects_in(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_column("roi", "m.nii"), "Name it mask or labels"),
        (with_column("T1", "m.nii"), "Name it t1_map"),
        (with_column("T1 (s)", "1.2"), "Name it t1_map"),
        (with_column("b1", "m.nii"), "b1_map"),
        (CLEAN.replace("b1_ut", "b1"), "b1_ut"),
        (with_column("tumour", "p.mat:roi"), "'tumour' is unknown"),
        (CLEAN.replace("007,a", ",a"), "line 2: the 'subject' cell is empty"),
        (CLEAN.replace("007,b", "# anna,c.nii\n,b"), "line 4: the 'subject' cell is empty"),
        (CLEAN.replace("NA,", ","), "own B1 level"),
    ],
)
def test_nothing_in_a_table_is_dropped_or_guessed(text, message):
    with pytest.raises(InputError, match=message):
        subjects_in(text)
