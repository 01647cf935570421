"""Sphinx's settings for the manual as a site, which `./run docs` builds.

The source folder is the repository's root and the README is the home page. So the links that work
on a code host work here too.
"""

import shutil
from pathlib import Path

from dasksr import __version__

#: The site's menu. A page that is not named here is listed at the end.
MENU = {
    "Start here": "satellite microscopy photographs",
    "Using it": "cli viewer python models grids optics guides devices training clusters",
    "Reference": "formats values metadata urls api",
    "How it works": "methods benchmarks architecture extending",
}

project, release = "dasksr", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/*.rst", "dasksr/**/*.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 4
smartquotes = False  # They would turn the two hyphens of an option into a dash.
default_role = "code"
napoleon_use_param = False  # One entry may describe several parameters.
autodoc_member_order = "bysource"
autodoc_typehints = "none"
html_theme = "furo"
html_show_copyright = html_copy_source = False


def add_menu(app, name, source):
    if name != root_doc:
        return
    unlisted = app.env.found_docs - {root_doc}
    menu = {
        title: [page for name in names.split() if (page := f"docs/{name}") in unlisted]
        for title, names in MENU.items()
    }
    menu["More"] = sorted(unlisted.difference(*menu.values()))
    for title, pages in menu.items():
        entries = "".join(f"{page}\n" for page in pages)
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {title}\n\n{entries}```\n"


def add_index(app, error):
    if not error:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", add_menu)
    app.connect("build-finished", add_index)
