"""Which nodes hold each large value. No I/O."""

from tidemill.protocol.connections.node import CopyBlob, DeleteBlobs, SpillBlobs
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
            if node.store_budget:
                self._count_in_memory(blob, node)

    def copy(self, blob: Blob, node: Node) -> None:
        if node not in blob.holders:
            node.incoming.add(blob.name)
            self._outbox.append((node, CopyBlob(blob.name, blob.sources)))

    def remove(self, blob: Blob, node: Node) -> None:
        del blob.holders[node], node.blobs[blob.name]
        node.nbytes -= blob.nbytes
        if blob in node.in_memory:
            del node.in_memory[blob]
            node.bytes_in_memory -= blob.nbytes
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

    def _count_in_memory(self, blob: Blob, node: Node) -> None:
        node.in_memory[blob], names = None, []
        node.bytes_in_memory += blob.nbytes
        while node.bytes_in_memory > node.store_budget:
            oldest, _ = node.in_memory.popitem(last=False)
            node.bytes_in_memory -= oldest.nbytes
            names.append(oldest.name)
        if names:
            self._outbox.append((node, SpillBlobs(names)))
