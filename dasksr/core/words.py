"""Names, sizes and times as text for people."""


def printable(text: object) -> str:
    """File names and metadata are the user's text, so they never act on the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def size_in_words(size: float) -> str:
    for unit, power in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= power:
            return f"{size / power:,.1f} {unit}"
    return f"{size / 1e3:.0f} kB"


def time_in_words(seconds: float) -> str:
    """No more exact than an estimate is."""
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60), ("s", 1)):
        if (count := seconds / length) >= (1 if unit == "s" else 2):
            return f"about {count:,.{int(count < 10)}f} {unit}"
    return "under 1 s"
