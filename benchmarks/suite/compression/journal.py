"""What the jobs measure, and how it is gathered into results.json."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from suite import results
from suite.compression import link
from suite.compression.scales import Scale

FORMAT_VERSION = 1


@dataclass
class Row:
    """One case in one mode. It has a time, an error or a loss curve, depending on its section."""

    section: str
    case: str
    hosts: str  # "2 x 1" is two hosts of one rank.
    link: str
    mode: str  # A mode of mycoll's, or "NCCL" or "Gloo".
    wire_bytes: int  # For one call or step, from all ranks.
    milliseconds: float | None = None
    error: float | None = None
    seed: int | None = None
    losses: list[tuple[int, float]] | None = None  # After so many steps.


@dataclass
class Run:
    setting: dict[str, str]
    rows: list[Row] = field(default_factory=list)
    failed_jobs: list[str] = field(default_factory=list)


def gather(folder: Path, scale: Scale) -> Run:
    """Turns the journal into results.json."""
    run = Run(results.describe_machine())
    run.setting["link"] = (
        f"loopback, limited to {link.name_of(scale.gigabits)} for all flows together"
    )
    run.setting["model"] = f"{scale.model}, bfloat16 autocast, AdamW"
    run.setting["model of the loss curves"] = f"{scale.loss_model}, bfloat16 gradients"
    for line in (folder / results.JOURNAL).read_text().splitlines():
        entry = json.loads(line)
        run.setting |= entry.get("setting", {})
        run.failed_jobs += entry.get("failures", [])
        if "row" in entry:
            run.rows.append(Row(**entry["row"]))
    text = json.dumps({"version": FORMAT_VERSION} | asdict(run), indent=1)
    (folder / "results.json").write_text(text + "\n")
    (folder / results.JOURNAL).unlink()
    return run
