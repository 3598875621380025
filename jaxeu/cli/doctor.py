"""Says what this machine is, whether its answers are right, and how fast it is."""

import json
import os
import platform
from importlib.metadata import distributions
from typing import Any

import jax

from jaxeu.cli.console import errors, output
from jaxeu.core.base.native.calls import status
from jaxeu.driver.checkup import TOLERANCE, Check, Rate, findings
from jaxeu.driver.chunks import cores
from jaxeu.driver.compute import environment
from jaxeu.driver.slurm_job import listed_cards

SETTINGS = "JAX_", "JAXEU_", "XLA_", "CUDA_VISIBLE_DEVICES"
PLUGINS = "jax-cuda", "jax-rocm", "libtpu"


def doctor(as_json: bool) -> bool:
    """Whether every check passed."""
    machine = _machine()
    # Under --json the lines go to the other stream, and show that work is going on.
    console = errors if as_json else output
    console.print(*_introduction(machine), sep="\n")
    found = []
    for finding in findings():
        found.append(finding)
        console.print(_line(finding))
    checks = [each for each in found if isinstance(each, Check)]
    failed = sum(not check.passed for check in checks)
    if failed:
        console.print(
            f"{failed} of {len(checks)} checks failed. Do not trust results from this machine; "
            "put the output of jaxeu doctor --json in a bug report."
        )
    else:
        console.print(f"All {len(checks)} checks passed.")
    if as_json:
        report = machine | {
            "passed": not failed,
            "tolerances": TOLERANCE,
            "checks": [check._asdict() for check in checks],
            "rates": [each._asdict() for each in found if isinstance(each, Rate)],
        }
        print(json.dumps(report, indent=2))
    return not failed


def _machine() -> dict[str, Any]:
    try:
        devices = jax.local_devices()
    except (RuntimeError, AssertionError) as error:  # the second, if no platform's plugin is there
        raise ValueError(
            f"JAX could not start: {str(error).strip() or 'it has no such platform'}. Install "
            "jaxeu's cuda13, cuda12 or tpu extra, or unset JAX_PLATFORMS"
        ) from None
    versions = {name: value for name, value in environment().items() if name != "device"}
    installed = {each.name.replace("_", "-"): each.version for each in distributions() if each.name}
    return {
        "system": platform.platform(),
        "cores": cores(),
        "devices": [f"{device.platform}: {device.device_kind}" for device in devices],
        "cpu_kernels": status().description,
        "unused_cards": listed_cards() if devices[0].platform == "cpu" else [],
        "versions": versions | {k: v for k, v in installed.items() if k.startswith(PLUGINS)},
        "settings": {k: v for k, v in sorted(os.environ.items()) if k.startswith(SETTINGS)},
    }


def _introduction(machine: dict[str, Any]) -> list[str]:
    devices = machine["devices"]
    lines = [
        f"Devices: {len(devices)} × {devices[0]}; {machine['cores']} cores; {machine['system']}",
        "Versions: " + ", ".join(map(" ".join, machine["versions"].items())),
        f"CPU kernels: {machine['cpu_kernels']}",
    ]
    if machine["settings"]:
        lines.append("Settings: " + " ".join(map("=".join, machine["settings"].items())))
    if machine["unused_cards"]:
        lines.append(
            f"warning: JAX is not using this machine's {machine['unused_cards'][0]}. Install "
            "jaxeu's cuda13 extra, or cuda12 for a driver before 580, and unset JAX_PLATFORMS"
        )
    return lines


def _line(finding: Check | Rate) -> str:
    if isinstance(finding, Rate):
        return (
            f"rate    {finding.precision}  {finding.name}: {finding.per_second:,.0f} "
            f"{finding.unit} a second (width {finding.lanes:,}, compiled in "
            f"{finding.compile_seconds:.0f} s)"
        )
    detail = finding.problem or f"off by {finding.error:.0e} nats"
    if not finding.passed and not finding.problem:
        detail += f", and the limit is {TOLERANCE[finding.precision]:.0e}"
    verdict = "ok" if finding.passed else "FAILED"
    return f"{verdict:8}{finding.precision}  {finding.name}: {detail}"
