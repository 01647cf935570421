"""What ``--guide`` gains and costs. Images are reduced, so that their originals are the truth."""

import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio
import tifffile
from common import parse_arguments, print_table, read_pixels

import dasksr
from dasksr.formats.folders import find_images


def reduced(pixels, psf, scale):
    return dasksr.Degradation.from_psf(psf, scale)(pixels)


def rmse(truth, pixels):
    """The mean over bands, without a border of 8 pixels."""
    squares = (truth - pixels.astype(float))[8:-8, 8:-8] ** 2
    return float(np.sqrt(squares.mean(axis=(0, 1))).mean())


def spectral_angle(truth, pixels):
    """The mean, in degrees."""
    first, second = (
        a / np.linalg.norm(a.astype(float), axis=2)[..., None] for a in (truth, pixels)
    )
    return float(np.degrees(np.arccos((first * second).sum(axis=2).clip(-1, 1))).mean())


def enlarged(small, **options):
    return dasksr.upscale(small, channel_axis=-1, workers=1, **options)


def gdal_pansharpened(small, pan, weights):
    """GDAL's weighted Brovey, which is what gdal_pansharpen runs, with the pan band's true mix."""
    with tempfile.TemporaryDirectory() as folder:
        for name, pixels in {"small": small, "pan": pan[..., None]}.items():
            height, width, count = pixels.shape
            place = rasterio.Affine(len(pan) / height, 0, 100, 0, -len(pan) / height, 100)
            shape = {"width": width, "height": height, "count": count, "dtype": "float32"}
            with rasterio.open(f"{folder}/{name}.tif", "w", transform=place, **shape) as file:
                file.write(np.moveaxis(pixels, -1, 0))
        band = (
            '<SourceFilename relativeToVRT="1">{}.tif</SourceFilename><SourceBand>{}</SourceBand>'
        )
        spectral = (
            f'<SpectralBand dstBand="{n}">{band.format("small", n)}</SpectralBand>'
            for n in range(1, len(weights) + 1)
        )
        (path := Path(folder, "sharp.vrt")).write_text(
            '<VRTDataset subClass="VRTPansharpenedDataset"><PansharpeningOptions>'
            f"<AlgorithmOptions><Weights>{','.join(map(str, weights))}</Weights></AlgorithmOptions>"
            f"<PanchroBand>{band.format('pan', 1)}</PanchroBand>{''.join(spectral)}"
            "</PansharpeningOptions></VRTDataset>"
        )
        with rasterio.open(path) as file:
            return np.moveaxis(file.read(), 0, -1)


def sentinel(fine, coarse, model):
    for psf in ("gaussian:1", "area"):
        small, guide = reduced(coarse, psf, 2), reduced(fine, psf, 2)
        noise = np.random.default_rng(0).normal(1000, 300, guide.shape)
        cases = [{"model": "bicubic"}, {}, {"guide": guide}, {"psf": psf}]
        cases += [{"psf": psf, "guide": guide}, {"psf": psf, "guide": noise}]
        yield model, psf, *(rmse(coarse, enlarged(small, **{"model": model} | c)) for c in cases)


def pansharpening(name, images, psf, model):
    """The pan band is the mean of the bands, which is what GDAL's method assumes."""
    scores = []
    for image in images:
        truth = image[: len(image) // 4 * 4, : image.shape[1] // 4 * 4].astype("f4") + 1
        small, pan, count = reduced(truth, psf, 4), truth.mean(axis=2), truth.shape[2]
        results = (
            gdal_pansharpened(small, pan, [1 / count] * count),
            enlarged(small, model=model, guide=pan),
            enlarged(small, model=model, guide=pan, psf=psf),
        )
        scores.append([(rmse(truth, r), spectral_angle(truth, r)) for r in results])
    return model, name, psf, *(f"{error:.2f} / {angle:.2f}" for error, angle in np.mean(scores, 0))


def cost(name, small, guide, model):
    """File to file, in seconds of CPU time."""
    seconds = [np.inf, np.inf]
    with tempfile.TemporaryDirectory() as folder:
        source, sharp, out = (Path(folder, f"{each}.tif") for each in ("in", "guide", "out"))
        for path, pixels in ((source, small), (sharp, guide)):
            tifffile.imwrite(
                path,
                pixels.squeeze(),
                photometric="minisblack",
                planarconfig="contig" if pixels.shape[2] > 1 else None,
                tile=(256, 256),
            )
        for turn in range(6):
            options = {"guide": sharp} if turn % 2 else {"scale": len(guide) / len(small)}
            start = time.process_time()
            dasksr.upscale_file(source, out, model=model, workers=1, overwrite=True, **options)
            seconds[turn % 2] = min(seconds[turn % 2], time.process_time() - start)
    return model, name, *seconds, seconds[1] / seconds[0]


def guides(data, models):
    fine, coarse = (read_pixels(data / f"domains/sentinel2/{n}m.tif") for n in (10, 20))
    header = [
        "Model",
        "Blur",
        "Bicubic",
        "Alone",
        "--guide",
        "--psf",
        "Both",
        "--psf, noise as guide",
    ]
    rows = (row for model in models for row in sentinel(fine, coarse, model))
    print_table("RMSE of Sentinel-2's 20 m bands at x2, guided by its 10 m bands", header, rows)

    aerial = [read_pixels(path) for path in find_images(data / "domains/aerial")]
    sets = {"Sentinel-2, 10 m": [fine], "aerial": aerial}
    header = ["Model", "Images", "Blur", "GDAL", "--guide", "--guide --psf"]
    rows = (
        pansharpening(name, images, psf, model)
        for model in models
        for name, images in sets.items()
        for psf in ("bicubic", "area", "mtf:0.3")
    )
    print_table("Pansharpening at x4: RMSE / spectral angle in degrees", header, rows)

    fine, coarse = (np.tile(pixels, (4, 4, 1)) for pixels in (fine, coarse))
    jobs = {
        "6 bands by 4, x2": (coarse, fine),
        "4 bands by 1, x4": (fine[::4, ::4], fine[..., :1]),
        "1 band by 1, x2": (coarse[..., :1], fine[..., :1]),
        "1 band by 4, x2": (coarse[..., :1], fine),
    }
    rows = (cost(name, *job, model) for model in models for name, job in jobs.items())
    print_table("Seconds of CPU time", ["Model", "Job", "Unguided", "Guided", "Ratio"], rows)


if __name__ == "__main__":
    arguments = parse_arguments(__doc__, models="general")
    guides(arguments.data, arguments.models.split(","))
