#include "work.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "scenario.h"
#include "xtc_stats.h"
#include "xtc_tail.h"
#include "xtc_tail_uring.h"

#define FLOOD_KIND 1
#define HANDLER_KIND 2
#define SPIN_TURNS 20000

enum count {
	SPAWNS,
	WAKES,
	POLLS,
	EXITS,
	SENDS,
	RECEIPTS,
	SPANS,
	SUBMITS,
	REAPS,
	CALLS,
	SERVED,
	APPS,
	COUNTS
};

static const char *const event_names[COUNTS] = {
	[SPAWNS] = "TaskSpawnEvent",    [WAKES] = "WakeEventEvent",   [POLLS] = "PollEndEvent",
	[EXITS] = "TaskTerminateEvent", [SENDS] = "XtcSendEvent",     [RECEIPTS] = "XtcRecvEvent",
	[SPANS] = "SpanCloseEvent",     [SUBMITS] = "XtcSubmitEvent", [REAPS] = "XtcReapEvent",
	[CALLS] = "XtcSyscallEvent",    [SERVED] = "Served",          [APPS] = "XtcAppEvent",
};

static _Atomic uint64_t counts[COUNTS];
static _Atomic uint64_t flooded, handled;
static xtc_counter_t *served;
static xtc_gauge_t *signals;
static xtc_hist_t *sizes;
static xtc_dist_t *spread;

/* A task that one thread has begun, and left for whichever comes next to finish. */
static struct request {
	xtc_tail_task_t task;
	xtc_tail_span_t span;
} * _Atomic handed_over;

#define COUNTED(count, call) (atomic_fetch_add(&counts[count], 1), (call))

void work_prepare(void)
{
	REQUIRE(xtc_counter_create("served", &served) == XTC_OK);
	REQUIRE(xtc_gauge_create("signals", &signals) == XTC_OK);
	REQUIRE(xtc_hist_create("sizes", &sizes) == XTC_OK);
	REQUIRE(xtc_dist_create("spread", &spread) == XTC_OK);
	REQUIRE(xtc_metrics_add_tracer() == XTC_OK);
}

void work_forget(void)
{
	for (int count = 0; count < COUNTS; count++)
		counts[count] = 0;
	handed_over = NULL;
	xtc_counter_destroy(served);
	REQUIRE(xtc_counter_create("served", &served) == XTC_OK);
}

void work_print_counts(FILE *out)
{
	for (int count = 0; count < COUNTS; count++)
		fprintf(out, "%s\"%s\": %" PRIu64, count ? ", " : "", event_names[count],
			atomic_load(&counts[count]));
}

int bench_open(struct bench *bench)
{
	int result = xtc_tail_uring_queue_init(8, &bench->uring, 0);

	REQUIRE(result < 0 || pipe(bench->pipe_fds) == 0);
	return -result;
}

void bench_close(struct bench *bench)
{
	xtc_tail_uring_queue_exit(&bench->uring);
	close(bench->pipe_fds[0]);
	close(bench->pipe_fds[1]);
}

/* The number twice over, so that a torn one shows. */
static uint64_t doubled(uint64_t number)
{
	return number << 32 | number;
}

static void begin_request(struct bench *bench, struct request *request, bool waits)
{
	static struct __kernel_timespec briefly = {0, 200000};
	char byte = 0;

	COUNTED(SPAWNS, xtc_tail_task_spawn(&request->task, "request"));
	COUNTED(SENDS, xtc_tail_msg_send(&request->task, 1, 0));
	xtc_tail_task_run(&request->task);
	request->span = xtc_tail_span_begin_with("request", xtc_tail_bool("waits", waits));
	COUNTED(RECEIPTS, xtc_tail_msg_recv(1));
	REQUIRE(COUNTED(CALLS, write(bench->pipe_fds[1], &byte, 1)) == 1);
	REQUIRE(COUNTED(CALLS, read(bench->pipe_fds[0], &byte, 1)) == 1);

	struct io_uring_sqe *sqe = COUNTED(SUBMITS, xtc_tail_uring_get_sqe(&bench->uring));
	if (waits)
		io_uring_prep_timeout(sqe, &briefly, 0, 0);
	else
		io_uring_prep_nop(sqe);
	io_uring_sqe_set_data(sqe, request);
	COUNTED(POLLS, xtc_tail_task_park_on(&request->task, XTC_TAIL_WAIT_IO, sqe->opcode));
}

static void await_io(struct bench *bench)
{
	struct io_uring_cqe *cqe = NULL;
	int result;

	REQUIRE(xtc_tail_uring_submit(&bench->uring) == 1);
	while ((result = xtc_tail_uring_wait_cqe(&bench->uring, &cqe)) == -EINTR)
		continue;
	REQUIRE(result == 0);
	COUNTED(REAPS, xtc_tail_uring_cqe_seen(&bench->uring, cqe));
}

static void finish_request(struct request *request)
{
	uint64_t number = atomic_fetch_add(&counts[SERVED], 1);

	COUNTED(WAKES, xtc_tail_task_wake(&request->task));
	xtc_tail_task_run(&request->task);

	xtc_tail_span_t inner = xtc_tail_span_begin("compute");
	for (volatile unsigned turn = 0; turn < SPIN_TURNS; turn++)
		continue;
	COUNTED(SPANS, xtc_tail_span_end(&inner));
	xtc_tail_event("Served", xtc_tail_str("text", "0123456789"),
		       xtc_tail_u64("detail", doubled(number)));
	xtc_counter_inc(served);
	xtc_hist_record(sizes, (int64_t)(number % 100000));
	xtc_dist_record(spread, (double)number);
	COUNTED(SPANS, xtc_tail_span_end(&request->span));
	COUNTED(POLLS, COUNTED(EXITS, xtc_tail_task_exit(&request->task, 0)));
	free(request);
}

void work_serve(struct bench *bench, unsigned tasks)
{
	for (unsigned i = 0; i < tasks; i++) {
		struct request *request = calloc(1, sizeof(*request));

		REQUIRE(request);
		begin_request(bench, request, i % 8 == 0);
		await_io(bench);
		if ((request = atomic_exchange(&handed_over, request)))
			finish_request(request);
	}
	xtc_tail_worker_park();
}

void work_stall(unsigned ms)
{
	xtc_tail_task_t task = {0};

	COUNTED(SPAWNS, xtc_tail_task_spawn(&task, "stall"));
	xtc_tail_task_run(&task);
	scenario_sleep_ms(ms);
	COUNTED(POLLS, COUNTED(EXITS, xtc_tail_task_exit(&task, 0)));
	xtc_tail_worker_park();
}

void work_flood(unsigned events)
{
	uint64_t first = atomic_fetch_add(&flooded, events);

	atomic_fetch_add(&counts[APPS], events);
	for (uint64_t number = first; number < first + events; number++)
		xtc_tail_app(FLOOD_KIND, doubled(number));
}

void work_in_handler(void)
{
	COUNTED(APPS, xtc_tail_app(HANDLER_KIND, doubled(atomic_fetch_add(&handled, 1))));
	xtc_gauge_add(signals, 1);
}

void work_miscount(void)
{
	atomic_fetch_add(&counts[RECEIPTS], 1);
	atomic_fetch_add(&counts[APPS], 1);
	COUNTED(APPS, xtc_tail_app(HANDLER_KIND, doubled(0)));
	COUNTED(APPS, xtc_tail_app(HANDLER_KIND, doubled(0)));
	COUNTED(APPS, xtc_tail_app(HANDLER_KIND, UINT32_MAX));
	xtc_counter_inc(served);
}
