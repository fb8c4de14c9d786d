"""Stored figures: one JSON file for each GPU or CPU, which later runs add to."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "benchmarks/results"

# "run" names its run. The rest is "error", or figures: under "ms", each contender's passes.
Row = dict[str, Any]
Rows = dict[str, Row]


@dataclass
class Results:
    device: str  # "gpu" or "cpu".
    hardware: str
    runs: dict[str, dict[str, Any]] = field(default_factory=dict)  # By their starting times.
    sections: dict[str, Rows] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Results":
        return cls(**json.loads(path.read_text()))

    def path(self, folder: Path) -> Path:
        return folder / f"{'-'.join(re.findall('[a-z0-9]+', self.hardware.lower()))}.json"

    def timed(self, section: str) -> Rows:
        """The rows that did not fail."""
        rows = self.sections.get(section, {})
        return {name: row for name, row in rows.items() if "error" not in row}

    def times(self, section: str, row: str, contender: str = "diffops") -> list[float]:
        """Milliseconds for each pass, or none if that was not timed."""
        return self.sections.get(section, {}).get(row, {}).get("ms", {}).get(contender, [])

    def merge(self, other: "Results") -> None:
        """Of two rows with one name, the later run's is kept."""
        for section, rows in other.sections.items():
            ours = self.sections.setdefault(section, {})
            for name, row in rows.items():
                if name not in ours or row["run"] >= ours[name]["run"]:
                    ours[name] = row
        used = {row["run"] for rows in self.sections.values() for row in rows.values()}
        runs = self.runs | other.runs
        self.runs = {start: runs[start] for start in sorted(used)}

    def save(self, folder: Path) -> None:
        """Merges these into what the folder has for the same hardware."""
        path = self.path(folder)
        stored = Results.read(path) if path.exists() else Results(self.device, self.hardware)
        stored.merge(self)
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")  # So that a run can be killed at any time.
        partial.write_text(_to_json(asdict(stored)) + "\n")
        partial.replace(path)


def read_folder(folder: Path) -> list[Results]:
    return [Results.read(path) for path in sorted(folder.glob("*.json"))]


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value


def _to_json(value: Any, depth: int = 0) -> str:
    """With one line for each row."""
    if depth == 3 or not isinstance(value, dict) or not value:
        return json.dumps(_rounded(value))
    indent = " " * depth
    items = (f"{indent} {json.dumps(key)}: {_to_json(x, depth + 1)}" for key, x in value.items())
    return "{\n" + ",\n".join(items) + f"\n{indent}}}"
