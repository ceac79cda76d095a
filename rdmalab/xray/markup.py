"""The HTML that X-ray's views share with results."""

from rdmalab.results.display import fold, fragment, html_table

__all__ = ["fold", "fragment", "html_table"]
