"""The settings of the manual's site, which `make docs` builds with Sphinx."""

import sys
from importlib import metadata
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "site"))

project = "mtml"
release = metadata.version("mtml")
extensions = [
    "generated",
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",  # For Prefect flows, whose docstrings must be in Google's style.
    "numpydoc",
    "sphinxcontrib.katex",
]
exclude_patterns = ["_build", "site"]

# Only Markdown that also renders in the repository: tables, and formulas between dollar signs.
myst_enable_extensions = ["dollarmath", "deflist"]
myst_dmath_allow_space = False
myst_heading_anchors = 4
smartquotes = False  # Values such as "auto" are there to be copied.

# Browsers draw MathML themselves, so the site fetches no style sheet or font from another server.
katex_options = 'output: "mathml"'
katex_css_path = "katex-math.css"

default_role = "literal"
autodoc_typehints = "none"  # The docstrings give the types in words.
autodoc_inherit_docstrings = True
napoleon_numpy_docstring = False
numpydoc_show_class_members = False
numpydoc_attributes_as_param_list = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"mtml {release}"
html_show_copyright = False
html_copy_source = False
