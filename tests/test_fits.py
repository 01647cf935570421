"""FITS, against astropy's reading of pixels and of the sky."""

import gzip
import warnings
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tifffile
from conftest import textured

import dasksr
from dasksr.core.grid import Grid, Span
from dasksr.core.metadata.record import Metadata

fits = pytest.importorskip("astropy.io.fits")
wcs = pytest.importorskip("astropy.wcs")

QUICK = {"model": "fast", "workers": 1}
SAMPLES = Path(wcs.__file__).parent / "tests/data"
TAN = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 150.1, "CRVAL2": 62.2}
CENTRE = {"CRPIX1": 21.3, "CRPIX2": 9.0}
CD = {"CD1_1": -2e-4, "CD1_2": 1e-4, "CD2_1": 1.1e-4, "CD2_2": 2.3e-4}
STEPS = {"CDELT1": -2e-4, "CDELT2": 3e-4}
SIP = {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 3, "B_ORDER": 3}
SIP |= {"A_2_0": 2e-3, "A_1_1": -1e-3, "A_0_3": 4e-5, "B_0_2": 3e-3, "B_2_1": -5e-5}
SIP |= {"AP_ORDER": 2, "BP_ORDER": 2, "AP_2_0": -2e-3, "BP_0_1": 0.01}
SKIES = {
    "cd": TAN | CENTRE | CD,
    "pc": TAN | CENTRE | STEPS | {"PC1_1": 0.8, "PC1_2": 0.6, "PC2_1": -0.6, "PC2_2": 0.8},
    "pc alone": TAN | CENTRE | {key.replace("CD", "PC"): value for key, value in CD.items()},
    "draft pc": TAN | CENTRE | STEPS | {"PC001002": 0.3, "PC002001": -0.2},
    "crota": TAN | CENTRE | STEPS | {"CROTA2": 33.0},
    "no crpix": TAN | STEPS,
    "sip": TAN | CENTRE | CD | SIP,
}


def header_of(cards):
    return fits.Header(list(cards.items()))


def sky(header, key=" "):
    with warnings.catch_warnings(action="ignore"):
        return wcs.WCS(header, key=key)


def drift(old, new, grid):
    """The most that a point moves on the sky, in the source's pixels."""
    places = np.random.default_rng(0).uniform(0, 1, (40, 2))
    places *= [grid.columns.source_length, grid.rows.source_length]
    moved = np.c_[grid.columns.to_output(places[:, 0]), grid.rows.to_output(places[:, 1])]
    before = old.all_pix2world(places - 0.5, 0)
    pixel = np.linalg.norm(old.all_pix2world(np.add(places, [0.5, -0.5]), 0) - before, axis=1)
    return np.nanmax(np.linalg.norm(new.all_pix2world(moved - 0.5, 0) - before, axis=1) / pixel)


def enlarged(header, grid):
    metadata = Metadata(fits=header.tostring()).enlarged(grid, "")
    return fits.Header.fromstring(metadata.fits), metadata.unread


def read(path):
    with warnings.catch_warnings(action="error"), fits.open(path, checksum=True) as hdus:
        hdus.verify("exception")
        return hdus[0].data.copy(), hdus[0].header


ODD = Grid(Span(2.5, 3, 50, 30), Span(1.37, 7.25, 41, 40))


@pytest.mark.parametrize("name", SKIES)
def test_the_sky_follows_any_grid(name):
    header = header_of(SKIES[name])
    old, new = sky(header), sky(enlarged(header, ODD)[0])
    assert drift(old, new, ODD) < 1e-6
    if old.sip:
        back = old.sip_foc2pix([[5.0, -7.0]], 1)[0] - 0.5
        found = new.sip_foc2pix([[5.0 * 1.37, -7.0 * 2.5]], 1)[0] - 0.5
        assert found == pytest.approx([ODD.columns.to_output(back[0]), ODD.rows.to_output(back[1])])


@pytest.mark.parametrize(
    "name", ["dss.14.29.56-62.41.05.fits.gz", "irac_sip.hdr", "tpvonly.hdr", "sip.fits"]
)
def test_the_sky_of_real_headers(name):
    if not (path := SAMPLES / name).is_file():
        pytest.skip("this astropy comes without its samples")
    header = fits.Header.fromstring(path.read_text()) if ".hdr" in name else fits.getheader(path)
    assert drift(sky(header), sky(enlarged(header, ODD)[0]), ODD) < 1e-4


def test_an_alternate_sky_and_a_cubes_depth():
    cards = SKIES["cd"] | {f"{key}B": value for key, value in SKIES["pc"].items()}
    new, _ = enlarged(header := header_of(cards), ODD)
    assert drift(sky(header, "B"), sky(new, "B"), ODD) < 1e-6
    cube = SKIES["crota"] | {"CTYPE3": "FREQ", "CRVAL3": 1e9, "CDELT3": 1e6, "CRPIX3": 1.0}
    new, _ = enlarged(header_of(cube), ODD._replace(depth=Span(2, 0, 8, 4)))
    assert sky(new).spectral.all_pix2world([0.5, 2.5], 0)[0] == pytest.approx([1e9, 1.001e9], abs=1)


@pytest.mark.parametrize("region", [None, (11, 6, 24, 20)])
@pytest.mark.parametrize(("scale", "gain"), [(3, 9), (1.5, 2.25), ((2, 3.25), 6.5)])
def test_a_star_keeps_its_place_on_the_sky(region, scale, gain, tmp_path):
    rows, columns = np.indices((32, 44))
    star = np.exp(-((columns - 24.3) ** 2 + (rows - 15.6) ** 2) / 8).astype("f4")
    fits.writeto(source := tmp_path / "in.fits", star, header_of(SKIES["sip"]), checksum=True)
    dasksr.upscale_file(source, out := tmp_path / "out.fits", scale, region=region, **QUICK)
    pixels, header = read(out)
    centre = [np.average(places, weights=pixels) for places in np.indices(pixels.shape)[::-1]]
    found = sky(fits.getheader(source)).all_world2pix(sky(header).all_pix2world([centre], 0), 0)
    assert found[0] == pytest.approx([24.3, 15.6], abs=0.05)
    assert pixels.sum() / gain == pytest.approx(star.sum(), rel=0.01)
    assert "CHECKSUM" not in header
    assert [*dasksr.verify(out).values()] == [None]


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "u4", "f4", "f8"])
def test_every_dtype_comes_back(dtype, tmp_path):
    pixels = textured((2, 20, 31), 0, 100).astype(dtype)
    fits.writeto(tmp_path / "in.fits", pixels)
    dasksr.upscale_file(tmp_path / "in.fits", tmp_path / "out.fits", labels=False, **QUICK)
    found, _ = read(tmp_path / "out.fits")
    assert found.dtype.name == pixels.dtype.name
    assert np.array_equal(found, dasksr.upscale(pixels, model="fast", labels=False))


@pytest.mark.parametrize("kind", ["sky", "faint", "photons", "objects", "DQ"])
def test_wide_integers_are_counts_unless_they_are_objects_or_flags(kind, tmp_path):
    mean = {"sky": 70_000, "faint": 0.7}.get(kind, 0.02)
    pixels = np.random.default_rng(0).poisson(mean, (40, 48)).astype("i4")
    if kind == "objects":  # Of four pixels each, so none has an inside.
        pixels = (pixels * np.arange(48, dtype="i4") * 10**6)[:20, :24].repeat(2, 0).repeat(2, 1)
    hdu = fits.ImageHDU(pixels, name="DQ" if kind == "DQ" else "SCI")
    fits.HDUList([fits.PrimaryHDU(), hdu]).writeto(tmp_path / "in.fits")
    expected = dasksr.upscale(pixels, model="fast", labels=kind in ("objects", "DQ"))
    assert np.array_equal(dasksr.open(tmp_path / "in.fits", model="fast"), expected)


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize(("gain", "zero"), [(0.5, -20.0), (1, 32768), (1, 0)])
def test_scaled_values_and_blanks(gain, zero, tiled, tmp_path):
    stored = textured((20, 30), -900, 900).astype("i2")
    stored[4:7, 5:9] = -32768
    hdu = (fits.CompImageHDU if tiled else fits.ImageHDU)(stored)
    hdu.header.update(BSCALE=gain, BZERO=zero, BLANK=-32768)
    fits.HDUList([fits.PrimaryHDU(), hdu]).writeto(tmp_path / "in.fits")
    dasksr.upscale_file(tmp_path / "in.fits", tmp_path / "out.fits", **QUICK)
    with fits.open(tmp_path / "out.fits", uint=False) as hdus:
        found = hdus[0].data
    values = np.where(stored == -32768, np.nan, stored * np.float32(gain) + zero)
    assert np.isnan(found).sum() == 48
    expected = dasksr.upscale(values, model="fast")
    np.testing.assert_allclose(found, expected, atol=1 if gain == 1 else 0)


@pytest.mark.parametrize("kind", ["RICE_1", "GZIP_2", "HCOMPRESS_1", "floats", "gzip"])
def test_extensions_and_compression(kind, tmp_path):
    first, second = (textured((40, 50), 0, 60000, seed).astype("u2") for seed in (0, 1))
    if kind == "gzip":
        hdu = fits.ImageHDU(second, name="ERR")
    elif kind == "floats":
        hdu = fits.CompImageHDU(second.astype("f4"), name="ERR", tile_shape=(16, 16))
    else:
        hdu = fits.CompImageHDU(second, name="ERR", compression_type=kind)
    primary = fits.PrimaryHDU(header=header_of({"OBJECT": "M 31", "CROTA2": 9.0}))
    hdus = [primary, fits.ImageHDU(first, header_of(SKIES["cd"]), "SCI"), hdu]
    fits.HDUList(hdus).writeto(source := tmp_path / ("in.fits.gz" if kind == "gzip" else "in.fz"))
    report = dasksr.upscale_file(source, tmp_path / "a.fits", **QUICK)
    assert report.dropped == ("the file's other images (ERR), which --series reads",)
    found, header = read(tmp_path / "a.fits")
    assert np.array_equal(found, dasksr.upscale(first, model="fast"))
    assert header["OBJECT"] == "M 31" and "CROTA2" not in header
    dasksr.upscale_file(source, tmp_path / "b.fits", series="ERR", **QUICK)
    expected = dasksr.upscale(fits.getdata(source, "ERR"), model="fast")
    assert np.array_equal(read(tmp_path / "b.fits")[0], expected)
    with pytest.raises(dasksr.InputError, match="no series 2; it has SCI, ERR"):
        dasksr.upscale_file(source, tmp_path / "c.fits", series=2, **QUICK)


def test_cards_that_count_pixels():
    cards = {"DATASEC": "[1:40,1:30]", "XBINNING": 2, "XPIXSZ": 13.7, "YPIXSZ": 5.0}
    cards |= {"LTV1": -10.0, "PIXSCALE": 0.4, "CPDIS1": "Lookup", "DP1.EXTVER": 1, "GAIN": 1.5}
    header = header_of(cards)
    header["SEEING"] = 3.1, "FWHM in pixels"
    new, lost = enlarged(header, ODD)
    assert (new["XPIXSZ"], new["YPIXSZ"], new["GAIN"]) == pytest.approx((10, 2, 1.5))
    # The detector's column 30 was the source's 20.
    assert new["LTM1_1"] * 30 + new["LTV1"] == pytest.approx((19.5 - 7.25) * 1.37 + 0.5)
    assert "lookup tables" in lost[0] and "(DATASEC, XBINNING, PIXSCALE, SEEING)" in lost[1]
    assert not {"DATASEC", "CPDIS1", "DP1.EXTVER", "SEEING"} & {*new}


def test_picked_planes_keep_their_frequencies(tmp_path):
    cards = SKIES["crota"] | {"CTYPE3": "FREQ", "CRVAL3": 100.0, "CDELT3": 10.0, "CRPIX3": 1.0}
    cube = textured((6, 20, 20), 0, 1).astype("f4")
    fits.writeto(source := tmp_path / "in.fits", cube, header_of(cards))
    dasksr.upscale_file(source, tmp_path / "a.fits", bands=[6, 4, 2], **QUICK)
    spectrum = sky(read(tmp_path / "a.fits")[1]).spectral
    assert spectrum.all_pix2world([0, 1, 2], 0)[0] == pytest.approx([150, 130, 110])
    report = dasksr.upscale_file(source, tmp_path / "b.fits", bands=[1, 2, 5], **QUICK)
    assert "unevenly" in report.dropped[0] and "CRVAL3" not in read(tmp_path / "b.fits")[1]


def test_stripping_keeps_only_the_sky(tmp_path):
    header = header_of(SKIES["sip"] | {"OBSERVER": "secret", "SITELAT": "secret"})
    header.comments["CRVAL1"] = "secret"
    fits.writeto(tmp_path / "in.fits", textured((30, 40), 0, 1).astype("f4"), header)
    dasksr.upscale_file(
        tmp_path / "in.fits", out := tmp_path / "o.fits", strip_metadata=True, **QUICK
    )
    assert b"secret" not in out.read_bytes()
    assert drift(sky(header), sky(read(out)[1]), Grid.covering((30, 40), 2)) < 1e-6


def test_a_picture_is_shown_as_astronomers_see_it(tmp_path):
    pixels = textured((20, 30), 0, 255).astype("u1")
    fits.writeto(tmp_path / "in.fits", pixels, header_of(SKIES["cd"]))
    report = dasksr.upscale_file(tmp_path / "in.fits", tmp_path / "out.png", **QUICK)
    shown = PIL.ImageOps.exif_transpose(PIL.Image.open(tmp_path / "out.png"))
    assert np.array_equal(shown, dasksr.upscale(pixels, model="fast")[::-1])
    assert "sky coordinates" in report.dropped[0]


def test_a_photograph_becomes_planes_with_its_size(photo, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", photo[:20, :30], resolution=(1e4, 5e3), resolutionunit=3)
    dasksr.upscale_file(tmp_path / "in.tif", tmp_path / "out.fits", **QUICK)
    found, header = read(tmp_path / "out.fits")
    assert np.array_equal(np.moveaxis(found, 0, -1), dasksr.upscale(photo[:20, :30], model="fast"))
    assert (header["CDELT1"], header["CDELT2"], header["CUNIT1"]) == pytest.approx((0.5, 1, "um"))
    assert header["ROWORDER"] == "TOP-DOWN"
    again = dasksr.open(tmp_path / "out.fits", model="fast", channel_axis=0)
    assert (again.layout.color, again.metadata.grid["X"].step) == ("rgb", 0.25)


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU, gzip])
def test_a_file_that_is_cut_short(kind, tmp_path):
    hdu = (fits.ImageHDU if kind is gzip else kind)(textured((200, 200), 0, 9999).astype("i2"))
    fits.HDUList([fits.PrimaryHDU(), hdu]).writeto(path := tmp_path / "in.fits")
    data = gzip.compress(path.read_bytes()) if kind is gzip else path.read_bytes()
    path.write_bytes(data[: len(data) * 2 // 3])
    with pytest.raises(dasksr.InputError, match=r"in\.fits: damaged or unreadable FITS"):
        dasksr.upscale_file(path, tmp_path / "out.fits", **QUICK)


def test_a_raw_mosaic_is_refused(tmp_path):
    fits.writeto(tmp_path / "in.fits", np.ones((8, 8), "u2"), header_of({"BAYERPAT": "RGGB"}))
    with pytest.raises(dasksr.InputError, match="debayer it first"):
        dasksr.upscale_file(tmp_path / "in.fits", tmp_path / "out.fits", **QUICK)
