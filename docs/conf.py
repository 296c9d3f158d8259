"""Sphinx configuration. The pages are plain Markdown, so that they also read well unbuilt."""

import re
from importlib.metadata import version as get_version

from sphinx.application import Sphinx

project = "galviz"
author = copyright = "The galviz developers"
release = get_version("galviz")

extensions = [
    "cyclopts.ext.sphinx",
    "myst_nb",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
]
exclude_patterns = ["_build", "jupyter_execute", "**/.ipynb_checkpoints"]
templates_path = ["_templates"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 900

autodoc_typehints = "none"  # the docstrings give the types
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"  # qualified names overflow the sidebar

html_theme = "pydata_sphinx_theme"
html_title = f"galviz {release}"
html_theme_options = {"header_links_before_dropdown": 6, "navbar_align": "left"}
html_show_sourcelink = False

_INDEX_PAGES = re.compile(r"(\w+/)?index|tutorials")


def adapt_page(app: Sphinx, name: str, source: list[str]) -> None:
    """Redirect links that leave docs/, and derive an index page's toctree from its tables."""
    text = source[0].replace("../CHANGELOG.md", "changelog.md").replace("../notebooks", "notebooks")
    if _INDEX_PAGES.fullmatch(name):
        pages = re.findall(r"(?m)^\| \[(.+?)\]\((.+?)\.\w+\)", text)
        entries = "".join(f"{title} <{page}>\n" for title, page in pages)
        text += f"\n```{{toctree}}\n:hidden:\n\n{entries}```\n"
    source[0] = text


def setup(app: Sphinx) -> None:
    app.connect("source-read", adapt_page)
