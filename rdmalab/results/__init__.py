"""What a run leaves: `Result`, its provenance, its file format and perftest's."""

from rdmalab.results.result import Result

__all__ = ["Result"]
