"""The `carve` program. Only here is the process the toolkit's own, and its environment free to change."""

import sys

from carving import cli, process


def main() -> int:
    process.take_over()
    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
