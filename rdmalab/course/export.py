"""The lessons, with their stored outputs, as HTML pages that need no server and no network."""

import re
from pathlib import Path

import nbformat
from jinja2 import DictLoader
from nbconvert import HTMLExporter
from nbconvert.filters import Highlight2HTML

from rdmalab.course.exercise import exercises_of

# JupyterLab's look, without the scripts that it would fetch from the network.
_TEMPLATE = """
{% extends "index.html.j2" %}
{% block html_head_js %}{% endblock %}
{% block html_head_js_mathjax %}{% endblock %}
{% block html_head_js_mermaidjs %}{% endblock %}
{% block html_head_css %}<style>main { max-width: 64rem; margin: auto }</style>{% endblock %}
"""
_START = "00-start.ipynb"
_LESSON_LINK = re.compile(r"\]\((\d\d-[\w-]+\.ipynb)")


def page_name(notebook: str) -> str:
    return "index.html" if notebook == _START else notebook.removesuffix(".ipynb") + ".html"


def page(path: Path) -> str:
    """One lesson with its diagrams inside. With no kernel to ask, each solution is a closed fold."""
    notebook = nbformat.read(path, as_version=4)
    title = notebook.cells[0].source.partition("\n")[0].lstrip("# ")
    if path.name != _START:
        notebook.cells.insert(0, nbformat.v4.new_markdown_cell(f"[← All lessons]({_START})"))
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = _LESSON_LINK.sub(lambda link: f"]({page_name(link[1])}", cell.source)
        else:
            names = re.findall(r'lesson\.check\(\s*"(\w+)"', cell.source)
            cell.outputs += [_solution(int(path.name[:2]), name) for name in names]
    notebook.metadata.language_info.pygments_lexer = "python"  # IPython's leaves a %%needs cell grey
    exporter = HTMLExporter(
        extra_loaders=[DictLoader({"lesson": _TEMPLATE})], template_file="lesson", embed_images=True
    )
    return exporter.from_notebook_node(notebook, {"metadata": {"name": title, "path": str(path.parent)}})[0]


def _solution(lesson: int, name: str) -> nbformat.NotebookNode:
    code = Highlight2HTML("python")(exercises_of(lesson)[name].solution)
    fold = f'<details><summary style="cursor:pointer">Solution</summary>{code}</details>'
    return nbformat.v4.new_output("display_data", {"text/html": fold})
