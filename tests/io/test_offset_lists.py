"""Offset lists with more in them than offsets, and as programs print them."""

import numpy as np
import pandas as pd
import pytest

from cestlearn import InputError
from cestlearn.io.offset_text import parse_offsets

PPM = (-300, -3.5, -1.25, 0, 1, 3.5)
HZ = tuple(298 * offset for offset in PPM)
NOTES = ("M0", "NOE peak", "", "water", "", "amide")
FRAMES = range(1, 7)


def table(header, *columns, separator=","):
    rows = [separator.join(map(str, row)) for row in zip(*columns, strict=True)]
    return "\n".join([header.replace(",", separator), *rows])


@pytest.mark.parametrize("separator", [",", ";", "\t", "  ", ", "])
@pytest.mark.parametrize(
    "layout",
    [
        ("frame,offset", FRAMES, PPM),
        ("offset,frame", PPM, FRAMES),
        ("No.,Offset (ppm),notes", FRAMES, PPM, NOTES),
        ("7 T protocol\n\nframe,offset (Hz),offset (ppm)", FRAMES, HZ, PPM),
        ("ppm,Hz", PPM, HZ),
        ("#,offset", FRAMES, PPM),
        ("offset,unit", PPM, ["ppm"] * 6),
        ("name,w", "abcdef", PPM),
        ("", FRAMES, PPM),
        ("", range(6), PPM, NOTES),
        ("", PPM, NOTES),
        ("", HZ, PPM),
        ("", FRAMES, PPM, HZ),
    ],
    ids=lambda layout: layout[0],
)
def test_the_offsets_are_found_among_other_columns(layout, separator):
    assert parse_offsets(table(*layout, separator=separator), None) == (PPM, "ppm")


@pytest.mark.parametrize(
    "text",
    [
        str(pd.Series(PPM, name="offset")),
        str(pd.Series(PPM, index=[2, 3, 5, 8, 9, 11])),
        str(pd.DataFrame(PPM)),
        str(pd.DataFrame({"offset": PPM})),
        str(pd.DataFrame({"hz": HZ, "ppm": PPM})),
        pd.Series(PPM).to_csv(),
        pd.DataFrame({"w": PPM}).to_csv(sep=";", decimal=","),
        repr(pd.Index(PPM)),
        np.array_repr(np.float32(PPM), max_line_width=30),
        str(np.array(PPM)[:, None]),
        str(list(np.array(PPM))),
        "> w\n[1] -300.00   -3.50   -1.25    0.00\n[5]    1.00    3.50",
        "w <- c(-300, -3.5, -1.25,\n  0, 1, 3.5)",
        table('"","x"', [f'"{frame}"' for frame in FRAMES], PPM),
        "w =\n\n  Columns 1 through 5\n\n -300.0 -3.5 -1.25 0 1.0\n\n  Column 6\n\n 3.5000\n",
        "frame,1,2,3,4,5,6\noffset,-300,-3.5,-1.25,0,1,3.5",
        "M0\n-3.5\n-1.25\n0\n1\n3.5",
        "offset,note\nM0,first\n-3.5,\n-1.25,\n0,water\n1,\n3.5,",
        "Our CEST offsets\nM0 -3.5 -1.25\n0 1 3.5",
        "CEST offsets\nw = [\n-300 -3.5\n-1.25 0\n1 3.5\n]",
        "Study A, rat\n-300,0 -3,5\n-1,25 0,0\n1,0 3,5",
        "Offsets; rat 3\n-300;-3.5\n-1.25;0\n1;3.5",
        "w = [-300\n-3.5\n-1.25\n0\n1\n3.5];",
        "B1 = 2\noffsets: 6\n-300\n-3.5\n-1.25\n0\n1\n3.5",
        "M0, -3.5, -1.25, 0, 1, 3.5",
        "offsets: M0 -3.5 -1.25 0 1 3.5",
        "Z-spectrum ±3.5 ppm\n-300 -3.5 -1.25\n0 1 3.5",
        "Our CEST offsets\n-300 -3.5 -1.25\n0 1 3.5",
        "7 T protocol\noffsets\n-300\n-3.5\n-1.25\n0\n1\n3.5",
        "7T protocol\n-300\n-3.5\n-1.25\n0\n1\n3.5",
        "0.7 µT\n-300 -3.5 -1.25 0 1 3.5",
        "Offsets, new protocol\n-300\n-3,5\n-1,25\n0\n1\n3,5",
        "offset, ppm\n-300,0\n-3,5\n-1,25\n0,0\n1,0\n3,5",
        "-300,000\n-3,500\n-1,250\n0,000\n1,000\n3,500",
        "\n".join(f"{ppm} ppm ({hz} Hz)" for ppm, hz in zip(PPM, HZ, strict=True)),
    ],
    ids=lambda text: text[:20],
)
def test_lists_as_they_are_printed_and_typed(text):
    assert parse_offsets(text, None) == (PPM, "ppm")


@pytest.mark.parametrize("text", ["linspace(-5,5,21)", "w = np.linspace(-5, 5, num=21);"])
def test_linspace(text):
    assert parse_offsets(text, None)[0] == tuple(np.linspace(-5, 5, 21))
    assert parse_offsets(f"[-300 {text.removeprefix('w = ')}]", None)[0][:3] == (-300, -5, -4.5)


@pytest.mark.parametrize(
    ("text", "offsets"),
    [
        ("0 0.5\n1 1.5\n2 2.5", (0, 0.5, 1, 1.5, 2, 2.5)),
        ("1 -1\n2 -2\n3 -3", (1, -1, 2, -2, 3, -3)),
        ("0,5\n1,5\n2,5", (0.5, 1.5, 2.5)),
        ("frame,offset\n1,300\n2,4\n3,3", (300, 4, 3)),
        ("ppm,Hz\n1,300\n2,600\n3,900", (1, 2, 3)),
        ("offset;z\n0;0.1\n1;0.5\n2;0.8", (0, 1, 2)),
        ("# ppm\n-1,125\n0\n1,125", (-1.125, 0, 1.125)),
    ],
)
def test_offsets_that_look_like_an_index_or_like_thousands(text, offsets):
    assert parse_offsets(text, None)[0] == offsets


def test_the_unit_is_that_of_the_chosen_column():
    assert parse_offsets(table("ppm,Hz", PPM, HZ), "hz") == (HZ, "hz")
    assert parse_offsets(table("frame,offset\n,Hz", FRAMES, HZ), None) == (HZ, "hz")
    assert parse_offsets(table("# offsets in Hz\nframe,offset", FRAMES, HZ), None) == (HZ, "hz")
    assert parse_offsets(table("offset,width_hz", PPM, HZ), None) == (PPM, "ppm")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("±3.5\n0", "line 1.*which sign"),
        ("offsets: 0, +/-1, +/-3.5", "which sign"),
        ("-1,300\n-600\n0\n600\n1,300", "thousands"),
        ("Hz\n-1,300\n0\n300.5\n1,300", "thousands"),
        ("Hz\n-1 300\n0\n300\n1 300", "thousands"),
        ("1,300\n2,4\n3,3", "frame's number"),
        ("Hz\nM0\n-300\n0", "M0 frame as one number"),
        ("M0 -300\n-3\n0", "M0 frame as one number"),
        ("offset\nn/a\n-3\n0", "line 2"),
        ("offset\n#REF!\n-3\n0", "line 2"),
        ("name,offset\nfirst,n/a\nNOE,-3\namide,3", "line 2"),
        ("7 rats\n-3\n0", "line 1"),
        ("-300\n-5 to 5", "line 2"),
        ("-300\n3.5 x2", "line 2"),
        ("np.arange(-5, 5, 0.5)", "not run"),
        ("linspace(-5, 5)", "linspace"),
        ("-5, -4.5, ..., 5", "leaves offsets out"),
        (str(pd.Series(np.linspace(-5, 5, 101))), "leaves offsets out"),
        ("w =\n 1.0e+03 *\n -1.5600 -0.0035 0", "longG"),
        ("frame,offset\n1,-3\n2,\n3,3", "line 3 has no offset"),
        ("frame,offset\n2,-3\n1,0\n3,3", "Sort them"),
        ("offset,b1\n-3.5,1\n3.5,1\n-3.5,2\n3.5,2", "B1 level"),
        ("frame;a;b\n1;-3;4\n2;0;7\n3;3;1", "which of the columns"),
        ("offset z\n-3 0.8\n0 0.1\n3 0.9", "title or the headings"),
    ],
    ids=lambda value: value[:20],
)
def test_ambiguous_lists_are_refused_by_their_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_offsets(text, None)
