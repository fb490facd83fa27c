"""python -m decompose"""

import sys

from decompose.cli.main import main

sys.exit(main())
