import sys

from carving.cli import main

sys.exit(main())
