"""SCALE-Sim's `.cfg` files, as the keys of a hardware file."""

from __future__ import annotations

import configparser
import difflib
import re
from pathlib import Path
from typing import Any

from simaccel.errors import ConfigError
from simaccel.limits import MAX_HARDWARE_COUNT
from simaccel.text_files import read_text

_BUFFERS = {"ifmap": "input", "filter": "weight", "ofmap": "output"}
_LONGEST_BLOCK = 32  # of the N:M ratios that a sparse array is given
_WITHOUT_EFFECT = re.compile(  # on cycles, in SCALE-Sim too, unless a switch that is noted here is on
    r"run_name|topologycsvloc|\w+offset|(read|write)requestbuffer|(onchip)?memorybank(s|ports)|\w+srambank\w+"
    r"|sparserep|randomnumbergeneratorseed|bandwidth|blocksize|optimizedmapping"
)


class _Settings:
    """The keys of all sections, in any letter case. What is asked for is taken out."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.left: dict[str, str] = {}
        parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
        try:  # stripped, or an indented key would go on the value above it
            parser.read_file(map(str.strip, read_text(path, ConfigError).splitlines()), str(path))
        except configparser.Error as error:
            raise ConfigError(f"{path} is not a SCALE-Sim config: {' '.join(str(error).split())[:300]}") from None
        for section in parser.values():
            for key, value in section.items():
                if self.left.setdefault(key, value) != value:
                    raise ConfigError(f"{path}: {key} is both {self.left[key]!r} and {value!r}")

    def _take(self, key: str, default: str | None) -> str:
        value = self.left.pop(key.lower(), default)
        if value is None:
            close = difflib.get_close_matches(key.lower(), self.left, 1, 0.85)
            raise ConfigError(f"{self._path}: {key} is missing" + "".join(f"; is {word!r} meant?" for word in close))
        return value.strip("\"'")

    def number(self, key: str, default: str | None = None, *, listed: bool = False) -> int:
        """Of a `listed` key, the first item."""
        text = self._take(key, default)
        match = re.fullmatch(r"([0-9]{1,9})(\.00?)?" + r"(\s*,.*)?" * listed, text)
        if not match or not 0 < int(match[1]) <= MAX_HARDWARE_COUNT:
            raise ConfigError(f"{self._path}: {key} is {text!r}, not a whole number from 1 to {MAX_HARDWARE_COUNT:,}")
        return int(match[1])

    def word(self, key: str, *choices: str, default: str | None = None) -> str:
        text = self._take(key, default)
        if text.lower() not in choices:
            raise ConfigError(f"{self._path}: {key} is {text!r}, which is none of {', '.join(choices)}")
        return text.lower()

    def switch(self, key: str) -> bool:
        states = configparser.ConfigParser.BOOLEAN_STATES
        return states[self.word(key, *states, default="false")]


def read_scalesim_config(path: Path) -> tuple[dict[str, Any], list[str]]:
    """The keys, and notes on what was assumed or is read otherwise than by SCALE-Sim."""
    settings = _Settings(path)
    matrix: dict[str, Any] = {"rows": settings.number("ArrayHeight"), "cols": settings.number("ArrayWidth")}
    matrix["dataflow"] = settings.word("Dataflow", "ws", "os", "is")
    matrix |= {"overlap_preload": False, "overlap_folds": False, "drain": False}
    scratchpads = {
        name: {"size": f"{settings.number(f'{name.title()}SramSzkB')} KiB", "holds": [role]}
        for name, role in _BUFFERS.items()
    }
    notes = [
        f"assumed a clock of 1 GHz and a vector unit of {matrix['cols']} lanes, which it does not state",
        "folds do not overlap, as in SCALE-Sim; tiles are chosen by cost, and the first load and last store count",
    ]
    if settings.word("InterfaceBandwidth", "calc", "user", default="calc") == "user":
        bandwidth = settings.number("Bandwidth", listed=True)
        dram = {"kind": "fixed", "bandwidth": f"{bandwidth} B/cycle"}
        notes.append(
            f"DRAM is one pipe of Bandwidth = {bandwidth} B/cycle for reads and writes; SCALE-Sim applies that to "
            "writes only, and reads at IfmapSRAMBankBandwidth and FilterSRAMBankBandwidth, which are not used here"
        )
    else:
        dram = {"kind": "ideal"}
        notes.append("InterfaceBandwidth is CALC, so DRAM is ideal and Bandwidth is not used")
    if settings.switch("SparsitySupport"):
        longest = min(max(settings.number("BlockSize", "8"), 8), _LONGEST_BLOCK)
        matrix["sparsity"] = [f"{kept}:{block}" for block in range(2, longest + 1) for kept in range(1, block)]
        notes.append(
            f"the array skips N:M zeros for M up to {longest}, and stores their positions whatever SparseRep says"
        )
        if settings.switch("OptimizedMapping"):
            notes.append("OptimizedMapping's random ratios are not modelled: each layer has its table's ratio")
    unmodelled = [
        key for key in ("IfmapCustomLayout", "FilterCustomLayout", "UseRamulatorTrace") if settings.switch(key)
    ]
    if unknown := unmodelled + [key for key in settings.left if not _WITHOUT_EFFECT.fullmatch(key)]:
        notes.append(f"ignored {', '.join(unknown)}")
    keys = {"clock": "1 GHz", "dram": dram, "scratchpads": scratchpads, "matrix": matrix}
    return keys | {"vector": {"lanes": matrix["cols"]}}, [f"{path.name}: {note}." for note in notes]
