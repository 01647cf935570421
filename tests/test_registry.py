"""What a format's record brings about, and the parts that readers share."""

import gc
import weakref

import numpy as np
import pytest

import dasksr
from dasksr import formats
from dasksr.formats import FileImage, Format, Layout, Window, registry
from dasksr.formats.picture import vips


@pytest.fixture
def add(monkeypatch):
    built_in = registry.built_in()
    return lambda record: monkeypatch.setattr(registry, "built_in", lambda: (*built_in, record))


def test_a_refused_format_is_named_with_a_way_forward(add, tmp_path):
    add(Format("Odd", signature=b"ODD!", advice="export it as PNG"))
    (path := tmp_path / "a.tif").write_bytes(b"ODD! and more")
    with pytest.raises(dasksr.InputError, match="is Odd, which is not read; export it as PNG"):
        formats.open_image(path)


class Rows(FileImage):
    in_order = True

    def __init__(self, location, _options):
        super().__init__(location, "Rows", Layout((40, 30), np.dtype(np.uint8)))

    def decoder(self, closing):
        file = closing.enter_context(self.location.open("rb"))
        file.seek(4)

        def decode(_index, window):
            data = file.read(window.shape[0] * 30)
            return np.frombuffer(data, np.uint8).reshape(*window.shape, 1)

        return decode


def test_a_decoder_of_rows_gives_any_window_and_its_faults_name_the_file(
    add, photo, tmp_path, monkeypatch
):
    add(Format("Rows", signature=b"ROWS", reader=Rows))
    monkeypatch.setattr("dasksr.formats.bands._BAND_BYTES", 100)
    pixels, path = photo[:40, :30, :1], tmp_path / "a.rows"
    path.write_bytes(b"ROWS" + pixels.tobytes())
    with formats.open_image(path).open() as read:
        for window in (Window(25, 3, 40, 9), Window(1, 10, 30, 30)):
            np.testing.assert_array_equal(read((), window), pixels[window.slices])
    path.write_bytes(b"ROWS")
    with (
        pytest.raises(dasksr.InputError, match=r"a\.rows: damaged or unreadable Rows"),
        formats.open_image(path).open() as read,
    ):
        read((), Window(0, 0, 1, 1))


def test_pyvips_keeps_a_source_alive_with_the_images_made_from_it(photo, tmp_path, monkeypatch):
    """This rests on a private list of pyvips's."""
    sources, make = [], vips.pyvips.SourceCustom

    def watched():
        sources.append(weakref.ref(source := make()))
        return source

    monkeypatch.setattr(vips.pyvips, "SourceCustom", watched)
    monkeypatch.setattr(vips, "SMALL", 0)
    (path := tmp_path / "raw").write_bytes(photo.tobytes())
    image = vips.load_raw(path, *photo.shape)
    gc.collect()
    assert sources[0]() is not None
    np.testing.assert_array_equal(image.numpy(), photo)
