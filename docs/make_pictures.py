"""Draw the tutorials' pictures again, by running their examples: python -m docs.make_pictures"""

import re
from contextlib import chdir
from tempfile import TemporaryDirectory

from PIL import Image, ImageDraw, ImageOps

from cestlearn.cli.main import main
from references.manual import PICTURES, TUTORIALS, run_examples


def run(*words: str) -> None:
    if main(words):
        raise SystemExit(f"cestlearn {' '.join(words)} has failed.")


def labelled(figure: Image.Image) -> Image.Image:
    """Mark a figure as simulated, and give it a palette to keep its file small."""
    picture = ImageOps.expand(figure.convert("RGB"), (0, 0, 0, 22), fill="white")
    corner = (picture.width - 8, picture.height - 6)
    ImageDraw.Draw(picture).text(corner, "Simulated data", "#555555", anchor="rb", font_size=14)
    return picture.quantize(256)


if __name__ == "__main__":
    for page in TUTORIALS:
        with TemporaryDirectory() as folder, chdir(folder):
            run_examples(page, run)
            for name in re.findall(r"\]\(pictures/(.*?)\)", page.read_text("utf-8")):
                labelled(Image.open(name)).save(PICTURES / name, optimize=True)
