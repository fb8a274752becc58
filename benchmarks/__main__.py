import sys

from benchmarks.race.cli import main

if __name__ == "__main__":
    sys.exit(main())
