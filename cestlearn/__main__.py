"""`python -m cestlearn`."""

from cestlearn.cli.process import run

run()
