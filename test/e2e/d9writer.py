"""A small dial9 writer for synthetic traces, independent of the product's encoder."""

import struct

HEADER = b"TRC\0\1"
I64, F64, BOOL, STRING, BYTES, POOLED_STACK, POOLED_STRING, STACK, VARINT = range(1, 10)
STRING_MAP, U8, U16, U32, LIST, MAP = range(10, 16)
OPTIONAL = 0x80
FIXED = {I64: "<q", F64: "<d", BOOL: "<?", U8: "<B", U16: "<H", U32: "<I",
         POOLED_STACK: "<I", POOLED_STRING: "<I"}
MS = 1_000_000
T0 = 1000 * MS
UNIX_T0 = 1_800_000_000 * 10**9  # 2027-01-15T08:00:00Z


def text(value, width="<I"):
    data = value.encode() if isinstance(value, str) else value
    return struct.pack(width, len(data)) + data


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def typed(value):
    """(type, value); a tuple already is one."""
    guesses = {bool: BOOL, int: VARINT, float: F64, str: STRING, bytes: STRING, dict: STRING_MAP,
               list: STACK}
    return value if isinstance(value, tuple) else (guesses[type(value)], value)


def encode(kind, value):
    if kind & OPTIONAL:
        return b"\0" if value is None else b"\1" + encode(kind & ~OPTIONAL, value)
    if kind in FIXED:
        return struct.pack(FIXED[kind], value)
    if kind == VARINT:
        return varint(value)
    if kind in (STRING, BYTES):
        return text(value)
    if kind == STACK:
        return struct.pack(f"<I{len(value)}Q", len(value), *value)
    if kind == STRING_MAP:
        items = [text(part) for pair in value.items() for part in pair]
    else:
        parts = value if kind == LIST else [part for pair in value for part in pair]
        items = [bytes([typed(part)[0]]) + encode(*typed(part)) for part in parts]
    return struct.pack("<I", len(value)) + b"".join(items)


class Writer:
    """Methods return the writer. In a field's name, xtc_ stands for `xtc.`."""

    def __init__(self):
        self.data, self.event_ends = bytearray(), []
        self.header()

    def raw(self, data):
        self.data += data
        return self

    def header(self):
        self.types, self.base = {}, 0
        return self.raw(HEADER)

    def schema(self, type_id, name, fields, timed=True):
        self.raw(struct.pack("<BH", 1, type_id) + text(name, "<H"))
        self.raw(struct.pack("<?H", timed, len(fields)))
        return self.raw(b"".join(text(key, "<H") + bytes([kind]) for key, kind in fields))

    def annotate(self, type_id, *notes):
        self.raw(b"\6" + varint(type_id) + struct.pack("<H", len(notes)))
        return self.raw(b"".join(struct.pack("<H", field) + text(key, "<H") + text(value)
                                 for field, key, value in notes))

    def string(self, pool_id, value):
        return self.raw(struct.pack("<BII", 3, 1, pool_id) + text(value))

    def stack(self, pool_id, addresses):
        return self.raw(struct.pack("<BII", 4, 1, pool_id) + encode(STACK, addresses))

    def frame(self, type_id, time, payload=b""):
        if not 0 <= time - self.base <= 0xFFFFFF:
            self.raw(struct.pack("<BQ", 5, time))
            self.base = time
        self.raw(struct.pack("<BH", 2, type_id) + (time - self.base).to_bytes(3, "little"))
        self.base = time
        self.event_ends.append(len(self.data) + len(payload))
        return self.raw(payload)

    def event(self, event, ms, /, notes=(), **fields):
        """`ms` counts from T0."""
        values = {key.replace("xtc_", "xtc."): typed(value) for key, value in fields.items()}
        shape = (event, tuple((key, kind) for key, (kind, _) in values.items()))
        if shape not in self.types:
            self.types[shape] = len(self.types)
            self.schema(self.types[shape], *shape)
            if notes:
                self.annotate(self.types[shape], *notes)
        payload = b"".join(encode(*value) for value in values.values())
        return self.frame(self.types[shape], at(ms), payload)

    def identify(self, ms, boot_id="one", **entries):
        entries = {key.replace("xtc_", "xtc."): value for key, value in entries.items()}
        self.event("ClockSyncEvent", ms, realtime_ns=UNIX_T0 + at(ms) - T0)
        return self.event("SegmentMetadataEvent", ms, entries={"boot_id": boot_id, **entries})

    def start(self, ms, task, worker=0, loc="a.c:1", **more):
        return self.event("PollStartEvent", ms, worker_id=worker, local_queue=(U8, 0),
                          task_id=task, spawn_loc=loc, **more)

    def end(self, ms, worker=0, **more):
        return self.event("PollEndEvent", ms, worker_id=worker, **more)

    def poll(self, start_ms, end_ms, task, worker=0, **more):
        return self.start(start_ms, task, worker, **more).end(end_ms, worker)

    def park(self, ms, worker=0, event="WorkerParkEvent", **more):
        return self.event(event, ms, worker_id=worker, local_queue=(U8, 0), cpu_time_ns=0,
                          tid=(U32, 100 + worker), **more)

    def unpark(self, ms, worker=0, **more):
        return self.park(ms, worker, "WorkerUnparkEvent", **{"sched_wait_ns": 0, **more})

    def wake(self, ms, task, waker=0):
        return self.event("WakeEventEvent", ms, waker_task_id=waker, woken_task_id=task,
                          target_worker=(U8, 255))

    def ring(self, seqs, interval_ms, ring=0, missed=0, reset_seq=0):
        return self.event("XtcRingEvent", interval_ms[1], ring=ring, worker_id=ring,
                          first_seq=seqs[0], end_seq=seqs[1], from_ns=at(interval_ms[0]),
                          until_ns=at(interval_ms[1]), missed=missed, reset_seq=reset_seq)

    def save(self, path):
        path.write_bytes(self.data)
        return path


def at(ms):
    return T0 + round(ms * MS)
