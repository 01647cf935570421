"""The README and the manual: their examples run as written, and their links lead somewhere."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import imagecodecs
import pytest
import tifffile
from conftest import beads
from skimage import data
from test_onnx import network

import dasksr

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
#: These start from an empty folder, and a script of their own follows them.
GUIDES = ["satellite", "microscopy", "photographs"]
#: A comment before a block names what it needs. Of those things, the tests have only S3.
BLOCK = re.compile(r"(<!-- needs: .*? -->\n)?```(\w*)\n(.*?)```", re.DOTALL)


def examples_in(page):
    blocks = BLOCK.findall(page.read_text())
    assert {language for _, language, _ in blocks} <= {"sh", "python", "text"}
    return [
        (language, code)
        for needs, language, code in blocks
        if language != "text" and (not needs or "S3" in needs)
    ]


def lay_out_files(folder):
    """Those that the examples name."""
    for name in ("sharp", "other", "scans/box"):
        (folder / name).mkdir(parents=True)
    tifffile.imwrite(folder / "scene.tif", data.astronaut()[:200, 100:340])
    tifffile.imwrite(folder / "scans/box/page.tif", data.page())
    tifffile.imwrite(folder / "beads.tif", beads(2.4))
    pictures = {
        "sharp/1": data.camera(),
        "other/2": data.coins(),
        "a": data.text(),
        "b": data.coins(),
    }
    for name, pixels in pictures.items():
        imagecodecs.imwrite(folder / f"{name}.png", pixels)
    network(folder / "large.onnx", channels=3)


def lay_out_buckets(folder):
    from s3fs import S3FileSystem

    for bucket in ("scenes", "scans", "results"):
        S3FileSystem().makedirs(bucket, exist_ok=True)
    for key in ("scenes/in.tif", "scans/1987/box/page.tif"):
        S3FileSystem().put_file(folder / "scene.tif", key)
    (folder / "aws").write_text("[lab]\naws_access_key_id = a\naws_secret_access_key = b\n")
    return {"AWS_SHARED_CREDENTIALS_FILE": str(folder / "aws")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "language"),
    sorted(
        {
            (page, language)
            for page in PAGES
            for language, _ in examples_in(page)
            if page.stem not in GUIDES
        }
    ),
    ids=lambda value: getattr(value, "name", value),
)
def test_examples_run_as_written(page, language, tmp_path, s3):
    """A page's blocks of one language run in order, in one folder."""
    script = "\n".join(code for kind, code in examples_in(page) if kind == language)
    lay_out_files(tmp_path)
    program = ["bash", "-exc"] if language == "sh" else [sys.executable, "-c"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        [*program, script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path} | lay_out_buckets(tmp_path),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert dasksr.load_model(tmp_path / "large.onnx").scale == 2  # An example exports it anew.


@pytest.mark.slow
@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_leads_to_its_checked_result(guide, tmp_path):
    script = [sys.executable, ROOT / "scripts/follow_guides.py", guide, "--out", tmp_path]
    result = subprocess.run(script, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    drawn, shown = (imagecodecs.imread(at / f"{guide}.webp") for at in (tmp_path, ROOT / "docs"))
    assert drawn.shape == shown.shape


def anchors(page):
    titles = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("script", sorted(ROOT.glob("scripts/*.py")), ids=lambda path: path.name)
def test_what_a_script_imports_from_the_package_exists(script):
    """Most are too slow to run here, so a name that moves would break them unnoticed."""
    for node in ast.walk(ast.parse(script.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("dasksr"):
            exec(ast.unparse(node), {})
