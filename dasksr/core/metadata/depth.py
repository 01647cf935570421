"""What adding planes along z changes in the metadata."""

from dataclasses import replace
from typing import Any

import numpy as np

from dasksr.core.grid import Span
from dasksr.core.metadata import ome
from dasksr.core.metadata.record import Axis, Metadata


def deepened(metadata: Metadata, span: Span) -> Metadata:
    grid, imagej, unread = dict(metadata.grid), dict(metadata.imagej), metadata.unread
    old = grid.get("Z", Axis())  # To ImageJ and OME-Zarr, a spacing that is not stated is 1.
    new = old.resampled(span.scale)
    # Along z, what files state is the position of the first plane itself.
    grid["Z"] = new._replace(edge=None if old.edge is None else old.edge + new.centre - old.centre)
    if imagej:
        images = imagej.get("images", 1) // span.source_length * span.length
        imagej |= {"slices": span.length, "images": images}
        imagej["spacing"] = new.step
        if "zorigin" in imagej:  # It is counted in planes, from the first one's centre.
            imagej["zorigin"] = span.to_output(imagej["zorigin"] + 0.5) - 0.5
        unread += ("the labels of ImageJ's slices",) * bool(imagej.pop("Labels", None))
    ngff: dict[str, Any] = metadata.ngff
    if "defaultZ" in (shown := ngff.get("omero", {}).get("rdefs", {})):
        middle = int(np.clip(span.to_output(shown["defaultZ"] + 0.5), 0, span.length - 1))
        ngff = ngff | {"omero": ngff["omero"] | {"rdefs": shown | {"defaultZ": middle}}}
    return replace(
        metadata,
        grid=grid,
        imagej=imagej,
        ngff=ngff,
        ome_xml=metadata.ome_xml and ome.with_depth(metadata.ome_xml, span),
        page_tags=tuple(metadata.page_tags[n] for n in span.nearest())
        if metadata.page_tags
        else (),
        unread=unread,
    )
