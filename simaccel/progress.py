"""How long work tells of itself."""

from collections.abc import Callable

Progress = Callable[[str, float | None], None]  # the stage, and the fraction of it done if that is known


def silent(stage: str, fraction: float | None) -> None:
    """Tells nobody."""
