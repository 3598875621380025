"""Compiles the kernels, once for each width of vector that this kind of CPU may have.

The package's build hook runs it before jaxeu is installed, so it needs only jaxlib's headers.
"""

import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

FOLDER = Path(__file__).parent
FLAGS = "-std=c++17 -O3 -fno-math-errno -ffp-contract=fast -shared -fPIC -fvisibility=hidden -w"
NARROWEST = 16  # bytes, which every 64-bit CPU has
X86 = {32: "-mavx2 -mfma", 64: "-mavx2 -mfma -mavx512f -mavx512dq"}


def library(vector_bytes: int) -> Path:
    """Its name holds a digest of the source, so that a checkout never loads a stale one."""
    sources = sorted([*FOLDER.glob("*.h"), *FOLDER.glob("*.cc")])
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sources)).hexdigest()
    return FOLDER / f"kernels-{digest[:12]}-{8 * vector_bytes}.so"


def compile_to(target: Path, vector_bytes: int, flags: str = "") -> None:
    if (jaxlib := find_spec("jaxlib")) is None or jaxlib.origin is None:
        raise FileNotFoundError("jaxlib's headers are not installed")
    command = shlex.split(f"{os.environ.get('CXX', 'c++')} {FLAGS} {flags}")
    command += [f"-DVECTOR_BYTES={vector_bytes}", f"-I{Path(jaxlib.origin).parent / 'include'}"]
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:  # the old one may be in use
        built = Path(scratch) / target.name
        subprocess.run([*command, FOLDER / "kernels.cc", "-o", built], check=True)
        built.replace(target)


def build() -> list[Path]:
    """The libraries. Those that an earlier build left for the same source are kept."""
    widths = {NARROWEST: ""} | (X86 if platform.machine() == "x86_64" else {})
    targets = {width: library(width) for width in widths}
    for stale in set(FOLDER.glob("*.so")) - set(targets.values()):
        stale.unlink()
    missing = [width for width, target in targets.items() if not target.exists()]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda width: compile_to(targets[width], width, widths[width]), missing))
    return list(targets.values())
