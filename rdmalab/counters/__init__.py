"""What the kernel counts, as tidy frames: sysfs, the `rdma` program and `mincore`.

A counter that cannot be read is missing (`pd.NA` or `None`), never 0, and its note says why.
"""

from rdmalab.counters.frames import changes
from rdmalab.counters.odp import OdpWatch, invalidated_pages, odp_mr_count
from rdmalab.counters.pages import resident_pages
from rdmalab.counters.port import PortWatch, read_port
from rdmalab.counters.rdma_tool import IMPLICIT_LENGTH
from rdmalab.spec.odp import pages_spanned

__all__ = [
    "IMPLICIT_LENGTH",
    "OdpWatch",
    "PortWatch",
    "changes",
    "invalidated_pages",
    "odp_mr_count",
    "pages_spanned",
    "read_port",
    "resident_pages",
]
