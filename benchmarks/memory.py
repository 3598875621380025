"""The peak memory of whole processes, on Linux."""

import os
import subprocess
import sys
import time


def measure(*arguments):
    """Seconds and peak megabytes of Python with these arguments."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main():
    for contexts in 100_000, 1_000_000:
        code = f"import jaxeu; jaxeu.run('strict_increase', seeds=1, contexts={contexts})"
        print("{:,} contexts: {:.0f} s, {:.0f} MB".format(contexts, *measure("-c", code)))


if __name__ == "__main__":
    main()
