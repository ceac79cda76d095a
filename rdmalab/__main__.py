"""`python -m rdmalab` is the `rdmalab` command."""

import sys

from rdmalab.cli import main

sys.exit(main())
