"""Fields that count pixels, previews and announcements, as exiftool and Pillow read them."""

import base64
import io
import struct
import subprocess

import numpy as np
import pillow_heif
import pytest
import tifffile
from conftest import exiftool
from PIL import Image, PngImagePlugin

from dasksr import upscale_file

GOOGLE = "http://ns.google.com/photos/1.0"
SPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "xap": "http://ns.adobe.com/xap/1.0/",
    "img": "http://ns.adobe.com/xap/1.0/g/img/",
    "t": "http://ns.adobe.com/tiff/1.0/",
    "gain": "http://ns.adobe.com/hdr-gain-map/1.0/",
    "GPano": f"{GOOGLE}/panorama/",
    "GCamera": f"{GOOGLE}/camera/",
    "GDepth": f"{GOOGLE}/depthmap/",
    "Container": f"{GOOGLE}/container/",
    "Item": f"{GOOGLE}/container/item/",
    "drone-dji": "http://www.dji.com/drone-dji/1.0/",
    "Camera": "http://pix4d.com/camera/1.0",
}
PICTURE = Image.new("RGB", (40, 20), "teal")
PICTURE.save(_preview := io.BytesIO(), "JPEG")
PREVIEW = _preview.getvalue()


def packet(attributes="", body=""):
    declared = " ".join(f'xmlns:{prefix}="{space}"' for prefix, space in SPACES.items())
    return (
        '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>'
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {declared}><rdf:Description {attributes}>'
        f'{body}</rdf:Description></rdf:RDF></x:xmpmeta>   <?xpacket end="w"?>'
    ).encode()


def enlarge(folder, xmp, **options):
    PICTURE.save(folder / "in.jpg", xmp=xmp)
    upscale_file(folder / "in.jpg", folder / "out.png", scale=3, **options)
    found = exiftool(folder / "out.png", "-XMP:all")
    return {name[4:]: value for name, value in found.items() if name.startswith("XMP:")}


@pytest.mark.parametrize("as_elements", [False, True])
@pytest.mark.parametrize(
    ("stated", "region", "expected"),
    [
        (1, None, [300, 150, 120, 60, 30, 15]),
        (1, (4, 2, 10, 8), [300, 150, 30, 24, 42, 21]),
        (2, (4, 2, 10, 8), [600, 300, 60, 48, 84, 42]),
    ],
)
def test_a_panorama_keeps_its_angles(as_elements, stated, region, expected, tmp_path):
    parts = "FullPanoWidth FullPanoHeight CroppedAreaImageWidth CroppedAreaImageHeight"
    names = [f"{part}Pixels" for part in (*parts.split(), "CroppedAreaLeft", "CroppedAreaTop")]
    form = "<GPano:{0}> {1}</GPano:{0}>" if as_elements else " GPano:{0} = '{1}'"
    values = np.array([100, 50, 40, 20, 10, 5]) * stated
    fields = "".join(map(form.format, names, values, strict=True))
    found = enlarge(tmp_path, packet(body=fields) if as_elements else packet(fields), region=region)
    assert [int(found[name]) for name in names] == expected


def test_a_drones_calibration_follows_its_pixels(tmp_path):
    dji = {"CalibratedFocalLength": "3666.5", "CalibratedOpticalCenterX": "+20.0"}
    dji |= {"CalibratedOpticalCenterY": 10, "DewarpData": "2020-05-06;10.5,11,-2,3,-0.25,0.1"}
    dji |= {"VignettingData": "3e-3, 9e-6", "DewarpHMatrix": "1,0,5", "GimbalYawDegree": "+12.5"}
    attributes = " ".join(f'drone-dji:{name}="{value}"' for name, value in dji.items())
    attributes += ' Camera:PerspectiveFocalLength="5.5" Camera:PrincipalPoint="2.4,1.8"'
    centre = "<rdf:Seq><rdf:li>21.5</rdf:li><rdf:li>9</rdf:li></rdf:Seq>"
    xmp = packet(attributes, f"<Camera:VignettingCenter>{centre}</Camera:VignettingCenter>")
    same = {"CalibratedFocalLength": 10999.5, "VignettingData": "0.001, 1e-06"}
    same |= {"GimbalYawDegree": "+12.5", "PerspectiveFocalLength": 5.5}
    assert enlarge(tmp_path, xmp) == same | {
        "CalibratedOpticalCenterX": 60,
        "CalibratedOpticalCenterY": 30,
        "VignettingCenter": [64.5, 27],
        "DewarpData": "2020-05-06;31.5,33,-6,9,-0.25,0.1",
        "PrincipalPoint": "2.4,1.8",
    }
    assert enlarge(tmp_path, xmp, region=(4, 2, 30, 10), overwrite=True) == same | {
        "CalibratedOpticalCenterX": 48,
        "CalibratedOpticalCenterY": 24,
        "VignettingCenter": [52.5, 21],
    }


def test_regions_are_scaled_or_dropped_with_a_crop(tmp_path):
    PICTURE.save(source := tmp_path / "in.jpg")
    exiftool(source)
    fields = [
        "-XMP-mwg-rs:RegionInfo={AppliedToDimensions={W=40,H=20,Unit=pixel},"
        "RegionList=[{Name=Ada 7,Area={X=0.5,Y=0.25,W=0.1,H=0.2,Unit=normalized}}]}",
        "-ImageRegion=[{RegionBoundary={RbUnit=pixel,RbVertices=[{RbX=1,RbY=2},{RbX=3,RbY=4}]}},"
        "{RegionBoundary={RbUnit=relative,RbRx=0.5}},{RegionBoundary={RbUnit=pixel,RbRx=5}}]",
        "-RegionInfoMP={Regions=[{PersonDisplayName=Ada}]}",
        "-EXIF:SubjectArea=20 10 4 2",
        *(f"-XMP-exif:SubjectLocation={n}" for n in (20, 10)),
        "-InteropIFD:RelatedImageWidth=40",
        "-EXIF:FocalPlaneXResolution=100.5",
    ]
    subprocess.run(["exiftool", "-q", *fields, source], check=True)
    assert upscale_file(source, tmp_path / "out.tif").dropped == ()
    found = exiftool(tmp_path / "out.tif", "-struct")
    faces = found["XMP:RegionInfo"]
    assert faces["AppliedToDimensions"] == {"W": 80, "H": 40, "Unit": "pixel"}
    assert faces["RegionList"] == exiftool(source, "-struct")["XMP:RegionInfo"]["RegionList"]
    polygon, relative, circle = (each["RegionBoundary"] for each in found["XMP:ImageRegion"])
    assert polygon["RbVertices"] == [{"RbX": 2, "RbY": 4}, {"RbX": 6, "RbY": 8}]
    assert (relative["RbRx"], circle["RbRx"], found["EXIF:FocalPlaneXResolution"]) == (0.5, 10, 201)
    assert (found["EXIF:SubjectArea"], found["XMP:SubjectLocation"]) == ("40 20 8 4", [40, 20])
    assert "EXIF:RelatedImageWidth" not in found
    report = upscale_file(source, tmp_path / "part.jpg", region=(0, 0, 10, 10))
    assert not [
        name for name in exiftool(tmp_path / "part.jpg") if "Region" in name or "Subj" in name
    ]
    assert "XMP's regions" in report.dropped[0]


def test_a_heif_that_is_turned_loses_its_subject_area(tmp_path):
    for orientation, expected in ((1, (20, 10)), (6, None)):
        exif = Image.Exif()
        exif[274], exif.get_ifd(34665)[37396] = orientation, (10, 5)
        pillow_heif.from_pillow(PICTURE).save(tmp_path / "in.heic", exif=exif.tobytes())
        upscale_file(tmp_path / "in.heic", out := tmp_path / f"{orientation}.jpg")
        with Image.open(out) as result:
            assert result.getexif().get_ifd(34665).get(37396) == expected


def test_every_page_of_a_document_is_brought_up_to_date(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.zeros((9, 9), "u1"), metadata=None)
    tifffile.imwrite(tmp_path / "in.tif", np.zeros((9, 9), "u1"), metadata=None, append=True)
    exiftool(source := tmp_path / "in.tif")
    subprocess.run(["exiftool", "-q", "-SubjectArea=3 4", "-ExifImageWidth=9", source], check=True)
    upscale_file(source, tmp_path / "out.tif", pyramid=True, scale=4)
    found = exiftool(tmp_path / "out.tif", "-a", "-G4", "-SubjectArea", "-ExifImageWidth")
    assert {value for name, value in found.items() if name != "SourceFile"} == {"12 16"}


def test_nothing_announces_or_shows_a_picture_that_is_gone(tmp_path):
    encoded = base64.b64encode(PREVIEW).decode()
    attributes = 'GCamera:MotionPhoto="1" GCamera:MotionPhotoVersion="1" gain:Version="1.0"'
    attributes += f' GDepth:Format="RangeInverse" Camera:Snap="{encoded}" t:XResolution="145/2"'
    body = (
        '<Container:Directory><rdf:Seq><rdf:li rdf:parseType="Resource">'
        '<Container:Item Item:Semantic="GainMap" Item:Length="99"/></rdf:li></rdf:Seq>'
        f'</Container:Directory><xap:Thumbnails><rdf:Alt><rdf:li img:image="{encoded}"/></rdf:Alt>'
        "</xap:Thumbnails><dc:source>R&amp;D &lt;图&gt; 12</dc:source>"
    )
    assert enlarge(tmp_path, packet(attributes, body)) == {
        "Source": "R&D <图> 12",
        "XResolution": 217.5,
    }
    data = (tmp_path / "out.png").read_bytes()
    assert (b"hdr-gain-map" in data, b"container" in data) == (False, False)


def test_xmp_with_nothing_to_change_keeps_its_bytes_and_damaged_xmp_is_named(tmp_path):
    PICTURE.save(tmp_path / "in.jpg", xmp=(xmp := packet("dc:source='12'")))
    upscale_file(tmp_path / "in.jpg", tmp_path / "out.webp")
    assert xmp in (tmp_path / "out.webp").read_bytes()
    PICTURE.save(tmp_path / "in.jpg", xmp=packet(body="<GPano:FullPanoWidthPixels>9"))
    assert upscale_file(tmp_path / "in.jpg", tmp_path / "out.jpg").dropped == ("damaged XMP",)
    assert b"GPano" not in (tmp_path / "out.jpg").read_bytes()


@pytest.mark.parametrize("target", ["out.jpg", "out.tif"])
def test_no_block_keeps_a_preview(target, tmp_path):
    def resource(number, data):
        return struct.pack(">4sHHI", b"8BIM", number, 0, len(data)) + data + bytes(len(data) % 2)

    iptc = b"\x1c\2\xca\x80\4" + len(PREVIEW).to_bytes(4) + PREVIEW + b"\x1c\2\x5a\0\5Paris"
    resources = [(1028, iptc), (1036, bytes(28) + PREVIEW), (7777, PREVIEW), (1074, b"ruler")]
    block = b"Photoshop 3.0\0" + b"".join(resource(*each) for each in resources)
    exif = Image.Exif()
    exif[60000], exif.get_ifd(34665)[20507] = PREVIEW, b"raw thumbnail"
    segment = b"\xff\xed" + (len(block) + 2).to_bytes(2) + block
    PICTURE.save(tmp_path / "in.jpg", exif=exif, extra=segment)
    upscale_file(tmp_path / "in.jpg", out := tmp_path / target)
    assert [part for part in (PREVIEW, b"ruler", b"raw thumb") if part in out.read_bytes()] == []
    assert exiftool(out)["IPTC:City"] == "Paris"


def test_png_chunks_about_the_old_pixels_are_dropped(tmp_path):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"bKGD", b"\1")  # An index into the palette, which the output lacks.
    chunks.add(b"sBIT", b"\5\6\5")
    chunks.add(b"tIME", struct.pack(">H5B", 2001, 2, 3, 4, 5, 6))
    for key in ("exif:PixelXDimension", "Thumb::Image::Width", "exif:Make", "Width of the road"):
        chunks.add_text(key, "40")
    PICTURE.quantize(4).save(tmp_path / "in.png", pnginfo=chunks)
    upscale_file(tmp_path / "in.png", out := tmp_path / "out.png")
    for kind in (b"bKGD", b"sBIT", b"tIME"):
        assert kind in (tmp_path / "in.png").read_bytes() and kind not in out.read_bytes()
    with Image.open(out) as result:
        assert {*result.text} == {"exif:Make", "Width of the road", "Software"}


@pytest.mark.parametrize("target", ["out.tif", "out.ome.tif"])
def test_a_slides_magnification_is_scaled(target, tmp_path):
    notes = "Aperio Image Library v11\r\n40x20|AppMag = 2.5|MPP = 4|OriginalWidth = 40|Rack = 3"
    source, pixels = tmp_path / "in.svs", np.asarray(PICTURE)
    tifffile.imwrite(source, pixels, tile=(16, 16), description=notes, metadata=None)
    upscale_file(source, tmp_path / target, scale=4)
    assert "AppMag = 10|Rack = 3" in tifffile.tiffcomment(tmp_path / target)
