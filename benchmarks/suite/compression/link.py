"""The loopback interface that stands for the network, inside tools/with-slow-link."""

import math
import subprocess
import sys
from pathlib import Path

TOOL = sys.executable, str(Path(__file__).resolve().parents[3] / "tools" / "with-slow-link")
UNLIMITED = math.inf


def limit(gigabits: float) -> None:
    subprocess.run([*TOOL, "--change", str(gigabits)], check=True)


def name_of(gigabits: float) -> str:
    return "unlimited" if gigabits == UNLIMITED else f"{gigabits:g} Gbit/s"


def bytes_carried() -> int:
    """Returns the kernel's count, which includes TCP's headers and treats all libraries alike."""
    lines = Path("/proc/self/net/dev").read_text().splitlines()
    counters = {name.strip(): rest for name, _, rest in (line.partition(":") for line in lines)}
    return int(counters["lo"].split()[0])
