"""The `dsgd` command as a script. With no arguments it runs the demo.

`ray submit` copies this one file to the head, so it holds nothing but an absolute import.
"""

import sys

from orchestrator.cli import DEMO, main

if __name__ == "__main__":
    main(sys.argv[1:] or DEMO)
