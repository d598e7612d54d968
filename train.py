"""The same as `cestlearn train`. See docs/experiments.md."""

import sys

from cestlearn.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
