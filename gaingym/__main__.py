"""`python -m gaingym` is the `gaingym` command."""

import sys

from gaingym.cli import main

if __name__ == "__main__":
    sys.exit(main())
