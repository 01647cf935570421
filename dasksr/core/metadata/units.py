"""Units of length and time, as microscopy's formats spell them."""

#: For each SI prefix, its symbol and its power of ten.
_PREFIXES = {
    "yocto": ("y", -24), "zepto": ("z", -21), "atto": ("a", -18), "femto": ("f", -15),
    "pico": ("p", -12), "nano": ("n", -9), "micro": ("\u00b5", -6), "milli": ("m", -3),
    "centi": ("c", -2), "deci": ("d", -1), "": ("", 0), "deca": ("da", 1), "hecto": ("h", 2),
    "kilo": ("k", 3), "mega": ("M", 6), "giga": ("G", 9), "tera": ("T", 12), "peta": ("P", 15),
    "exa": ("E", 18), "zetta": ("Z", 21), "yotta": ("Y", 24),
}  # fmt: skip
#: By OME-Zarr's names, each with its symbol in OME-XML and its size in metres or seconds.
UNITS = {
    prefix + name: (symbol + name[0], float(f"1e{power}"))
    for name in ("meter", "second")
    for prefix, (symbol, power) in _PREFIXES.items()
} | {
    "angstrom": ("\u00c5", 1e-10),
    "thou": ("thou", 0.0254 / 1000),
    "point": ("pt", 0.0254 / 72),
    "line": ("li", 0.0254 / 12),
    "inch": ("in", 0.0254),
    "foot": ("ft", 0.3048),
    "yard": ("yd", 0.9144),
    "mile": ("mi", 1609.344),
    "astronomical_unit": ("ua", 149_597_870_700.0),
    "light_year": ("ly", 9_460_730_472_580_800.0),
    "parsec": ("pc", 3.085677581491367e16),
    "minute": ("min", 60.0),
    "hour": ("h", 3600.0),
    "day": ("d", 86_400.0),
}
#: The units that only OME-XML lists, each with the one that OME-Zarr says it in.
NOT_IN_NGFF = dict.fromkeys(("thou", "point", "line"), "inch")
NOT_IN_NGFF |= dict.fromkeys(("decameter", "astronomical_unit", "light_year"), "meter")
NOT_IN_NGFF |= {"decasecond": "second"}
#: Those units, by each way in which files spell them.
UNIT_NAMES = {symbol: name for name, (symbol, _) in UNITS.items()} | {name: name for name in UNITS}
UNIT_NAMES |= dict.fromkeys(("um", "micron", "microns", r"\u00B5m", "\u03bcm"), "micrometer")
UNIT_NAMES |= dict.fromkeys(("us", r"\u00B5s", "\u03bcs"), "microsecond")
UNIT_NAMES |= dict.fromkeys(("\u212b", r"\u00C5", r"\u212B"), "angstrom")
UNIT_NAMES |= {"sec": "second", "msec": "millisecond", "hr": "hour", "inches": "inch"}
UNIT_NAMES |= {name.replace("meter", "metre"): name for name in UNITS}
