"""The HTML that X-ray's views share with results."""

from rdmalab.results.display import _fold as fold
from rdmalab.results.display import _frame as fragment
from rdmalab.results.display import _html_table as html_table

__all__ = ["fold", "fragment", "html_table"]
