"""Adds the native kernels to a wheel. Where they do not compile, the wheel is pure Python."""

import runpy
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NATIVE = "jaxeu/core/base/native"


class NativeKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        try:
            libraries = runpy.run_path(str(Path(self.root, NATIVE, "build.py")))["build"]()
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"jaxeu will use pure JAX, which is slower: {error}")
            return
        if version != "editable":
            system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{system}")
            build_data["artifacts"] += [f"/{NATIVE}/{library.name}" for library in libraries]
