"""The same as `cestlearn evaluate`. See docs/experiments.md."""

import sys

from cestlearn.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
