"""`rdmalab check`: every case of every scenario on one device, each shielded from the others."""

from rdmalab.runs.check.report import Outcome, Report
from rdmalab.runs.check.runner import run_cases
from rdmalab.runs.check.selection import Case, all_cases, select

__all__ = ["Case", "Outcome", "Report", "all_cases", "run_cases", "select"]
