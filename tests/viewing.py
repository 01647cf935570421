"""Asking a viewer what its page would ask."""

import http.client
import io
import json
from urllib.parse import urlencode, urlsplit

import numpy as np
from PIL import Image


def get(url, path="", method="GET", headers=None, **query):
    """The response, with its `body`."""
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=120)
    query = {k: ",".join(map(str, np.ravel(v))) for k, v in query.items()}
    target = address.path + path + f"?{urlencode(query)}" * bool(query)
    connection.request(method, target, headers=headers or {})
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


def ask(url, path, **query):
    response = get(url, path, **query)
    assert response.status == 200, response.body
    return json.loads(response.body)


def decode(png):
    with Image.open(io.BytesIO(png)) as image:
        return np.asarray(image.convert("RGBA"))


def tile(url, side, level, column, row, **query):
    """As RGBA, once it is whole."""
    while True:
        response = get(url, f"tiles/{side}/{level}/{column}_{row}.png", **query)
        assert response.status in (200, 202), response.body
        if float(response.headers["Progress"]) == 1:
            return decode(response.body)


def level_of(url, level=0, side=0, **query):
    """All the tiles of a level, put together."""
    size, step = ask(url, "look", **query)["size"], ask(url, "facts")["tileSide"] << level
    columns, rows = (range(-(-length // step)) for length in size)
    return np.vstack(
        [np.hstack([tile(url, side, level, x, y, **query) for x in columns]) for y in rows]
    )


def reduced(pixels, factor):
    """Means of whole squares."""
    height, width = (length // factor for length in pixels.shape[:2])
    squares = pixels[: height * factor, : width * factor].reshape(height, factor, width, factor, -1)
    return squares.mean(axis=(1, 3))
