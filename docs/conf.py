"""Builds the manual as a site: make docs.

The pages are plain Markdown, so that they read well in the repository too. What Sphinx needs
beyond that is added here, as each page is read.
"""

import inspect
import pkgutil
import re

import tidemill

project = "Tidemill"
release = tidemill.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_click",
    "sphinx_copybutton",
]

myst_heading_anchors = 3
highlight_language = "text"
smartquotes = False  # Or --flags in help texts become dashes.

html_theme = "furo"
html_title = "Tidemill"
html_show_copyright = False
html_copy_source = False
copybutton_exclude = ".gp, .go"

autodoc_member_order = "bysource"
autodoc_default_options = {"exclude-members": "adopt, cancel_all"}  # For the joblib back end.
autodoc_typehints = "none"  # With aliases and overloads spelt out, types bury the signatures.
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"
python_maximum_signature_line_length = 90

FOREIGN_BASES = ["BaseException", "OSError", "ParslExecutor", "object", "str", "tuple"]


def with_contents(page):
    """Each section of the front page becomes a part of the sidebar, with the pages it links to."""
    for title, section in re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", page, re.M | re.S):
        entries = "\n".join(re.findall(r"^- \[.*?\]\((.*?)\.md\)", section, re.M))
        page += f"\n```{{toctree}}\n:hidden:\n:caption: {title}\n\n{entries}\n```\n"
    return page


def with_docstrings(page):
    """Each name in a list becomes its signature and docstring."""
    entry = re.compile(r"^- `(tidemill[\w.]*\.(\w+))`$", re.M)
    # What a class inherits is described with it only if the base is private.
    described = [name for _, name in entry.findall(page)] + FOREIGN_BASES

    def document(match):
        if inspect.isclass(pkgutil.resolve_name(match[1])):
            options = f"   :members:\n   :inherited-members: {', '.join(described)}"
            return f"```{{eval-rst}}\n.. autoclass:: {match[1]}\n{options}\n```\n"
        return f"```{{eval-rst}}\n.. autofunction:: {match[1]}\n```\n"

    return entry.sub(document, page)


def with_commands(page):
    directive = ".. click:: tidemill.cli:main\n   :prog: tidemill\n   :nested: full"
    return f"{page}\n```{{eval-rst}}\n{directive}\n```\n"


ADDITIONS = {
    "index": with_contents,
    "reference/api": with_docstrings,
    "reference/commands": with_commands,
}


def complete_page(app, name, source):
    if name in ADDITIONS:
        source[0] = ADDITIONS[name](source[0])


def setup(app):
    app.connect("source-read", complete_page)
