"""The units of an axis's step, under the spellings that files give them."""

MICROMETRE = "µm"

#: For each symbol: the unit that it is compared in, its size in that, and its name in words.
_UNITS = {
    "Å": (MICROMETRE, 1e-4, "angstrom"),
    "nm": (MICROMETRE, 1e-3, "nanometer"),
    MICROMETRE: (MICROMETRE, 1.0, "micrometer"),
    "mm": (MICROMETRE, 1e3, "millimeter"),
    "cm": (MICROMETRE, 1e4, "centimeter"),
    "m": (MICROMETRE, 1e6, "meter"),
    "mas": ("deg", 1 / 3.6e6, "milliarcsecond"),
    "arcsec": ("deg", 1 / 3600, "arcsecond"),
    "arcmin": ("deg", 1 / 60, "arcminute"),
    "deg": ("deg", 1.0, "degree"),
    "ps": ("s", 1e-12, "picosecond"),
    "ns": ("s", 1e-9, "nanosecond"),
    "µs": ("s", 1e-6, "microsecond"),
    "ms": ("s", 1e-3, "millisecond"),
    "s": ("s", 1.0, "second"),
    "min": ("s", 60.0, "minute"),
    "h": ("s", 3600.0, "hour"),
}
_SYMBOLS = {"um": MICROMETRE, "μm": MICROMETRE, "us": "µs", "μs": "µs", "°": "deg"}
#: Unlike symbols, these may have any case and be plural.
_WORDS = {word: symbol for symbol, (_, _, word) in _UNITS.items()}
_WORDS |= {word: word for word in ("deg", "arcmin", "arcsec")} | {"micron": MICROMETRE, "sec": "s"}


def symbol_of(unit: str) -> str:
    """The usual symbol: deg for "Degrees". An unknown unit is left as it is."""
    word = unit.lower().removesuffix("s").replace("metre", "meter")
    return _SYMBOLS.get(unit) or _WORDS.get(word, unit)


def in_base_unit(step: float, unit: str) -> tuple[float, str]:
    """A length in micrometres, an angle in degrees or a time in seconds; else as given."""
    base, size, _ = _UNITS.get(symbol_of(unit), (unit, 1.0, ""))
    return step * size, base


def name_of(unit: str) -> str | None:
    """The unit in words, as OME-Zarr spells it, if it is known."""
    known = _UNITS.get(symbol_of(unit))
    return known and known[2]
