"""Units of length and time, as microscopy's formats spell them."""

#: The units of OME-Zarr, each with its symbol in OME-XML and its size in metres or seconds.
UNITS = {
    "picometer": ("pm", 1e-12),
    "angstrom": ("\u00c5", 1e-10),
    "nanometer": ("nm", 1e-9),
    "micrometer": ("\u00b5m", 1e-6),
    "millimeter": ("mm", 1e-3),
    "centimeter": ("cm", 1e-2),
    "inch": ("in", 0.0254),
    "meter": ("m", 1.0),
    "kilometer": ("km", 1e3),
    "nanosecond": ("ns", 1e-9),
    "microsecond": ("\u00b5s", 1e-6),
    "millisecond": ("ms", 1e-3),
    "second": ("s", 1.0),
    "minute": ("min", 60.0),
    "hour": ("h", 3600.0),
    "day": ("d", 86_400.0),
}
#: Those units, by each way in which files spell them.
UNIT_NAMES = {symbol: name for name, (symbol, _) in UNITS.items()} | {name: name for name in UNITS}
UNIT_NAMES |= dict.fromkeys(("um", "micron", "microns", r"\u00B5m", "\u03bcm"), "micrometer")
UNIT_NAMES |= {"sec": "second", "msec": "millisecond", "hr": "hour", "inches": "inch"}
