"""Units of length, as files spell them."""

_SPELLINGS = {
    "nm": ("nanometer",),
    "µm": ("micrometer", "micron", "um", "μm", "\\u00b5m"),
    "mm": ("millimeter",),
    "cm": ("centimeter",),
    "m": ("meter",),
}


def unit_named(spelling: object) -> str | None:
    """Our name for a unit, or None for anything else, such as "pixel" or a printer's "inch"."""
    word = str(spelling).strip().lower().removesuffix("s").replace("metre", "meter")
    return next((unit for unit, names in _SPELLINGS.items() if word in (unit, *names)), None)


def long_name(unit: str) -> str:
    return _SPELLINGS[unit][0]
