"""What a run leaves: `Result`, its provenance, its file format and perftest's."""

from rdmalab.results.comparison import compare
from rdmalab.results.loading import load
from rdmalab.results.result import Result

__all__ = ["Result", "compare", "load"]
