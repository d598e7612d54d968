"""`python -m cestlearn`."""

from cestlearn.cli.main import run

run()
