"""Sphinx settings."""

import re
import textwrap

import fdastats

project, release = "fdastats", fdastats.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "matplotlib.sphinxext.plot_directive",
]
exclude_patterns = ["_build"]
default_role = "literal"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
plot_include_source, plot_html_show_source_link, plot_html_show_formats = True, False, False
plot_formats = [("png", 80)]
html_theme_options = {"page_width": "1100px"}
html_show_copyright = False


def draw_figures(app, page, source):
    """Run the code of the illustrated pages, and show what it draws below each block."""

    def as_plot(block):
        options = f":context: close-figs\n:filename-prefix: {page}-{block.start()}\n\n"
        return f"```{{eval-rst}}\n.. plot::\n{textwrap.indent(options + block[1], '   ')}```"

    if page in ("tutorial", "smoothing"):
        source[0] = re.sub(r"```python\n(.*?)```", as_plot, source[0], flags=re.DOTALL)


def setup(app):
    app.connect("source-read", draw_figures)
