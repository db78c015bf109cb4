"""Finished points: a small file each, named after everything that decides the result."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

from simaccel.files import atomic_write, make_folder, require_writable

FORMAT_VERSION = 1

Outcome = dict[str, Any]  # a run's totals, or its `error`


def key_of(*content: Any) -> str:
    """Mappings count in their order, since that of scratchpads decides where tiles go."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        make_folder(folder)
        require_writable(self._path("point"))

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.json"

    def get(self, key: str) -> Outcome | None:
        """None if the point is missing, damaged or in another format: it is then run again."""
        try:
            point = json.loads(self._path(key).read_bytes())
            return dict(point["outcome"]) if point["format_version"] == FORMAT_VERSION else None
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def put(self, key: str, outcome: Outcome) -> None:
        with atomic_write(self._path(key)) as file:
            json.dump({"format_version": FORMAT_VERSION, "outcome": outcome}, file)
