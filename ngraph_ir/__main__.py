"""`python -m ngraph_ir` is the command `ngraph-ir`."""

import sys

from ngraph_ir.cli import main

if __name__ == "__main__":
    sys.exit(main())
