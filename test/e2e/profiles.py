"""Synthetic traces with named stacks and spans."""

import csv
import io

from d9writer import MS, U32, Writer
from harness import xtc_tail


class Profile(Writer):
    def __init__(self, boot_id="one", ms=0, **entries):
        super().__init__()
        self.addresses = {}
        self.identify(ms, boot_id, **entries)

    @classmethod
    def spill(cls, ms, boot_id="one", **entries):
        return cls(boot_id, ms, xtc_reason="call", **entries)

    def sample(self, ms, stack, worker=0, off=False, length_ms=None, thread="w", **more):
        """`stack` runs from the root. Names that begin with k_ are the kernel's."""
        names = stack.split("/") if stack else []
        for name in names:
            if name not in self.addresses:
                self.addresses[name] = (0x1000 + len(self.addresses)) | name.startswith("k_") << 63
                self.event("SymbolTableEntry", 0, addr=self.addresses[name], symbol_name=name,
                           inline_depth=0, source_file="x.c", source_line=7)
        more |= {"xtc_duration_ns": round(length_ms * MS)} if length_ms else {}
        return self.event("CpuSampleEvent", ms, worker_id=worker, tid=(U32, 100 + worker),
                          source=int(off or bool(length_ms)), thread_name=thread,
                          callchain=[self.addresses[name] for name in reversed(names)], **more)

    def enter(self, ms, span, name, worker=0, **fields):
        return self.event("SpanEnter:t", ms, worker_id=worker, span_id=span, span_name=name,
                          **fields)

    def exit(self, ms, span, worker=0, close=True):
        self.event("SpanExit:t", ms, worker_id=worker, span_id=span)
        return self.event("SpanCloseEvent", ms, span_id=span) if close else self

    def whole_span(self, start_ms, end_ms, name, task):
        roles = [(0, "dial9.role", "span.duration"), (1, "dial9.role", "span.name"),
                 (2, "dial9.role", "tokio.task_id")]
        return self.event("Metric", end_ms, roles, length=round((end_ms - start_ms) * MS),
                          name=name, task=task)


def table(name, *paths):
    text = xtc_tail("export", *paths, "--format", "csv", "--table", name).stdout
    return list(csv.DictReader(io.StringIO(text)))
