"""Sizes, durations and counts, as people read them."""

from __future__ import annotations


def format_duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f}s".replace(".0s", "s")
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    for large, unit, small, small_unit in (
        (days, "d", hours, "h"),
        (hours, "h", minutes, "m"),
        (minutes, "m", rest, "s"),
    ):
        if large:
            return f"{large}{unit}{small}{small_unit}" if small else f"{large}{unit}"
    return f"{rest}s"


def format_bytes(count: float) -> str:
    if count == 1:
        return "1 byte"
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.1f} {unit}".replace(".0 ", " ")
        count /= 1024
    return f"{count:.1f} TiB".replace(".0 ", " ")


def plural(count: float, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:.12g} {noun}s"


def name_some(names: list[str], most: int = 4) -> str:
    """List a few names, and count the rest."""
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)
