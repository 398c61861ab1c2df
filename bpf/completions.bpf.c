/* Notes when the kernel posts each of one process's io_uring completions. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "completions.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct io_uring_cqe {
	__u64 user_data;
};

const volatile int process;
/* The tracepoint's third argument is the CQE in recent kernels, and its user_data in older ones. */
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

	const struct io_uring_cqe *cqe = arguments[2];
	__u64 user_data = passes_cqe ? cqe->user_data : (__u64)cqe;
	__u32 key = completion_slot_of(user_data);
	volatile struct completion_slot *slot = bpf_map_lookup_elem(&slots, &key);

	if (slot) {
		slot->ns = 0;
		slot->user_data = user_data;
		slot->ns = bpf_ktime_get_ns();
	}
	return 0;
}
