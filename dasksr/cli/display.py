"""Printing. File names and metadata are the user's text, so they never act on the terminal."""

import json
import sys
from typing import Any

import typer

from dasksr.core.words import printable


def say(text: object) -> None:
    typer.echo(printable(text))


def warn(text: object) -> None:
    typer.echo(printable(text), file=sys.stderr)


def show_json(value: Any) -> None:
    """JSON has no NaN or infinity, so they become null."""
    text = json.dumps(value)
    typer.echo(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))


def show_fields(fields: dict[str, Any]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        if isinstance(value, dict):
            value = ", ".join(f"{key}={item}" for key, item in value.items())
        if value is not None:
            say(f"{name.replace('_', ' '):<{width}}  {value}")
