"""The `carve` program. Only here is the process the toolkit's own, and its environment free to change."""

import os
import sys

from carving import cli
from carving.threads import thread_settings


def main() -> int:
    os.environ.update(thread_settings(os.environ))  # before a command imports NumPy or PyTorch
    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
