/* Notes when the kernel posts each of one process's io_uring completions. */
#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "completions.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct io_uring_cqe {
	__u64 user_data;
};

/* The tracepoint's record, which has had the request for as long as its arguments have. */
struct trace_event_raw_io_uring_complete {
	void *req;
} __attribute__((preserve_access_index));

const volatile int process;
const volatile __u64 clock_offset_ns;
/*
 * The arguments begin with the ring, the request and the CQE. Older kernels have the CQE's
 * user_data in its place, and those before 5.18 have no request.
 */
const volatile int passes_cqe;

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, COMPLETION_SLOTS);
	__type(key, __u32);
	__type(value, struct completion_slot);
} slots SEC(".maps");

/* Completions are posted by the process's own threads, the kernel's workers for it among them. */
SEC("tp_btf/io_uring_complete")
int on_complete(void **arguments)
{
	if ((int)(bpf_get_current_pid_tgid() >> 32) != process)
		return 0;

	/* Both are read, since the verifier takes only constant offsets into the arguments. */
	void *second = ((void *volatile *)arguments)[1];
	const struct io_uring_cqe *cqe = ((void *volatile *)arguments)[2];
	const struct trace_event_raw_io_uring_complete *record = 0;
	__u64 user_data = passes_cqe                           ? cqe->user_data
			  : bpf_core_field_exists(record->req) ? (__u64)cqe
							       : (__u64)second;
	__u32 key = completion_slot_of(user_data);
	volatile struct completion_slot *slot = bpf_map_lookup_elem(&slots, &key);

	if (slot) {
		slot->ns = 0;
		slot->user_data = user_data;
		slot->ns = bpf_ktime_get_ns() + clock_offset_ns;
	}
	return 0;
}
