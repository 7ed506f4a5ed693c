"""Numbers as people read them. Rates are fractions in files, and always percentages on screen."""

from typing import Protocol

ROUNDING = 1e-12  # Limits are inclusive, and a mean of rates can miss one by a last binary digit.


class Edges(Protocol):
    @property
    def min(self) -> float | None: ...

    @property
    def max(self) -> float | None: ...


def shown(number: float | None, is_rate: bool, digits: int = 1) -> str:
    if number is None:
        return "-"
    return f"{number:.{digits}%}" if is_rate else f"{number:.{digits + 1}f}"


def shown_against(number: float | None, limit: Edges, is_rate: bool) -> str:
    """Show a number with enough digits that it does not look equal to a limit beside it."""
    edges = [edge for edge in (limit.min, limit.max) if edge is not None and abs(edge - (number or 0)) > ROUNDING]
    for digits in (1, 2, 3):
        text = shown(number, is_rate, digits)
        if all(shown(edge, is_rate, digits) != text for edge in edges):
            break
    return text


def shown_limit(limit: Edges, is_rate: bool, signs: tuple[str, str] = (">=", "<=")) -> str:
    unit, factor = ("%", 100) if is_rate else ("", 1)
    sides = zip(signs, (limit.min, limit.max), strict=True)
    return ", ".join(f"{sign} {edge * factor:g}{unit}" for sign, edge in sides if edge is not None)


def duration(seconds: float) -> str:
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {whole_seconds:02}s" if minutes else f"{whole_seconds}s"


def points(share: float) -> str:
    """A difference of two rates."""
    return f"{share * 100:.1f} points"


def is_within(limit: Edges, low: float, high: float) -> bool:
    return (limit.min is None or low >= limit.min - ROUNDING) and (limit.max is None or high <= limit.max + ROUNDING)
