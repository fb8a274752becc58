"""Which nodes hold each large value. No I/O."""

from tidemill.protocol.connections.node import CopyBlob, DeleteBlobs
from tidemill.scheduler.core.entities import Blob, Instruction, Node


class Replicas:
    def __init__(self, spill: Node, outbox: list[Instruction]) -> None:
        self.spill = spill
        self.blobs: dict[str, Blob] = {}
        # Blobs that gained or lost a holder, for hand-overs to look at.
        self.changed: dict[Blob, None] = {}
        self._outbox = outbox
        self._doomed: dict[Node, list[str]] = {}

    def add(self, blob: Blob, node: Node) -> None:
        self.blobs[blob.name] = blob
        if node not in blob.holders:
            blob.holders[node] = self.changed[blob] = None
            node.blobs[blob.name] = blob
            node.nbytes += blob.nbytes

    def copy(self, blob: Blob, node: Node) -> None:
        if node not in blob.holders:
            node.incoming.add(blob.name)
            self._outbox.append((node, CopyBlob(blob.name, blob.sources)))

    def remove(self, blob: Blob, node: Node) -> None:
        del blob.holders[node], node.blobs[blob.name]
        node.nbytes -= blob.nbytes
        self.changed[blob] = None
        self.delete_file(node, blob.name)
        if not blob.holders:
            del self.blobs[blob.name]

    def release(self, blob: Blob) -> None:
        for node in list(blob.holders):
            self.remove(blob, node)

    def delete_file(self, node: Node, name: str) -> None:
        self._doomed.setdefault(node, []).append(name)

    def flush(self) -> None:
        if self._doomed:
            self._outbox.extend((node, DeleteBlobs(names)) for node, names in self._doomed.items())
            self._doomed = {}
