"""`python -m qcompile` is the `qcompile` command."""

import sys

from qcompile.cli import main

if __name__ == "__main__":
    sys.exit(main())
