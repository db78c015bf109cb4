"""Parts of messages: what to tell a user who has misspelt a name, and long lists cut short."""

import difflib
from collections.abc import Collection, Iterable, Sequence


def did_you_mean(word: object, choices: Iterable[str], form: str = " ({})") -> str:
    """The question about the closest choice, set in `form`; or nothing if none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    return form.format(f"did you mean {by_lower_case[close[0]]!r}?") if close else ""


def suggest(word: object, choices: Collection[str]) -> str:
    """The end of a message about a word that is not among the choices."""
    return did_you_mean(word, choices, "{}") or f"choose from {', '.join(choices)}"


def has_no(owner: str, kind: str, word: object, choices: Collection[str]) -> str:
    """A whole message, such as "net has no input 'y'; it has x"."""
    return f"{owner} has no {kind} {word!r}{did_you_mean(word, choices)}; it has {', '.join(choices) or 'none'}"


def first_few(items: Sequence[object], most: int) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more
