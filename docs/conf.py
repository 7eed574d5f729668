"""Settings of the manual's site, which `make docs` builds."""

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml

from shoalkit import __version__

project = "shoalkit"
release = __version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
smartquotes = False  # which would turn the -- of an option into a dash

default_role = "literal"  # docstrings mark code as Markdown does
autodoc_member_order = "bysource"
autodoc_typehints = "none"
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"shoalkit {release}"
html_show_copyright = False
html_copy_source = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_math_renderer = "mathml"


def visit_math(writer, node):
    """Browsers draw MathML themselves, so the site loads nothing from a CDN."""
    writer.body.append(tex2mathml(node.astext(), as_block=isinstance(node, nodes.math_block)))
    raise nodes.SkipNode


def skip_member(app, what, name, member, skip, options):
    """scikit-learn adds these to every estimator, with links into its own manual."""
    return skip or name.endswith("_request") or name == "get_metadata_routing"


def setup(app):
    app.connect("autodoc-skip-member", skip_member)
    app.add_html_math_renderer("mathml", (visit_math, None), (visit_math, None))
