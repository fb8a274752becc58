"""Whole programs on real processes, against a serial run of the same script.

    python -m tests.generated FIRST COUNT

runs COUNT seeds from FIRST on, and keeps the folder of each that fails. A seed always gives the
same script, which runs by itself too, with or without --serial. One that takes more than
$PROGRAM_PATIENCE seconds (60) has hung, and prints its own stacks and its workers'.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.generated.checking import find_fault


def main(first, count):
    failed = []
    for seed in range(first, first + count):
        folder = Path(tempfile.mkdtemp(prefix=f"program-{seed}-"))
        if fault := find_fault(seed, folder):
            failed.append(seed)
            print(fault, flush=True)
        else:
            shutil.rmtree(folder)
    print(f"{count - len(failed)} of {count} seeds passed.", *(["Failed:", *failed] * bool(failed)))
    return not failed


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
