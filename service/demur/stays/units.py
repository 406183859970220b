"""The many spellings of a unit, reduced to one."""

import re
import unicodedata

_NAMES = {
    "mm[hg]": ("mmhg", "torr"),
    "/min": ("bpm", "1/min", "beats/min", "breaths/min", "min-1"),
    "cel": ("c", "°c", "degc", "celsius"),
    "[degf]": ("f", "°f", "degf", "fahrenheit"),
    "[iu]/l": ("iu/l", "ui/l", "ie/l", "units/l", "[u]/l"),
    "10*3/ul": ("k/ul", "thou/ul"),
    "10*3/mm3": ("k/mm3",),
    "/ul": ("cells/ul",),
    "[lb_av]": ("lb", "lbs"),
    "[oz_av]": ("oz",),
    "[in_i]": ("in", "inch", "inches"),
    "[ph]": ("ph",),
    "{score}": ("score", "points"),
    "1": ("fraction", "ratio"),
    "%": ("percent",),
    "cm3": ("cc",),
    "a": ("y", "yr", "years"),
}
_UCUM = {spelling: code for code, spellings in _NAMES.items() for spelling in spellings}
_LABELS = {
    "Cel": "°C",
    "[degF]": "°F",
    "mm[Hg]": "mmHg",
    "[lb_av]": "lb",
    "[oz_av]": "oz",
    "[in_i]": "inches",
    "[in_us]": "inches",
    "[IU]/L": "IU/L",
    "a": "years",
} | dict.fromkeys(("1", "[pH]", "{score}"), "")
_POWER_OF_TEN = re.compile(r"^[x×*]?10[*^e]?(?=[39]/)")
_COUNTED = re.compile(r"^\{[^{}]*\}(?=/)")  # what is counted, as in {beats}/min
_MICRO = re.compile(r"μ|mc(?=g|l|mol)")


def unit_key(unit: str) -> str:
    """Return the lower-case UCUM code that `unit` stands for.

    UCUM minds letter case, but no two units of one variable differ by case alone.
    """
    text = "".join(unicodedata.normalize("NFKC", unit.replace("º", "°")).casefold().split())
    text = _MICRO.sub("u", _POWER_OF_TEN.sub("10*", text))
    text = _COUNTED.sub("", text)
    return _UCUM.get(text, text)


def unit_label(unit: str) -> str:
    """Return a UCUM code as it is written on a chart."""
    return _LABELS.get(unit, unit)


def unit_phrase(unit: str) -> str:
    """Return the words that finish "it was sent ..."."""
    return "as a fraction" if unit in ("1", "L/L") else f"in {unit_label(unit)}"
