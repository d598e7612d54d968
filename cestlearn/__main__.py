"""`python -m cestlearn`."""

import sys

from cestlearn.cli.main import main

sys.exit(main())
