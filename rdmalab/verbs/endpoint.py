"""One side of a conversation, with every verb that a scenario needs."""

from __future__ import annotations

from rdmalab.errors import Unsupported, unknown
from rdmalab.verbs import features
from rdmalab.verbs.features import FEATURES
from rdmalab.verbs.keys import KeyVerbs
from rdmalab.verbs.memory import MemoryVerbs
from rdmalab.verbs.posting import PostingVerbs


class Endpoint(MemoryVerbs, PostingVerbs, KeyVerbs):
    """A context and a protection domain on one port, and all that is made from them.

    Apart from `context`, `pd` and `raw`, everything it takes and returns can be pickled, so a proxy
    for an end in another process can stand in its place. Closing it releases everything.
    """

    def supports(self, feature: str) -> bool:
        if feature not in FEATURES:
            raise unknown("capability", feature, FEATURES)
        return features.probe(self, feature)

    def require(self, *needed: str) -> None:
        """Raise `Unsupported`, naming the first of these capabilities that the device lacks."""
        for feature in needed:
            if not self.supports(feature):
                raise Unsupported(f"{self.port.device} does not support {FEATURES[feature].title}")
