"""Settings for the manual's site: make docs

The source folder is the repository's root, so that a link between two files is the same on the site
as in a Markdown viewer.
"""

import sbn_pgm

project = "sbn_pgm"
release = sbn_pgm.__version__
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**.md", "notebooks/*.ipynb"]
exclude_patterns = [".*", "build", "dist"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 4
# `make notebooks` runs them. The site shows the outputs that they have stored.
nb_execution_mode = "off"
nb_merge_streams = True

default_role = "literal"
autodoc_default_options = {"members": True, "member-order": "bysource"}
# scikit-learn adds these methods to every estimator, with links into its own manual.
autodoc_default_options["exclude-members"] = "set_fit_request, set_score_request"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"sbn_pgm {release}"
html_show_copyright = False
html_copy_source = False
