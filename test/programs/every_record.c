/* Leaves a little of every kind of record in every stored format, in the current directory. */
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <unistd.h>

#include <xtc_proc.h>
#include <xtc_stats.h>
#include <xtc_tail.h>

#include "burn.h"

#define MS INT64_C(1000000)

static xtc_pid_t printer;
static int pipe_ends[2];

static void print(void *unused)
{
	(void)unused;
	for (void *job; xtc_recv(&job, NULL, -1) == XTC_OK;)
		xtc_free(job);
}

static void listen_for_ever(void *unused)
{
	char byte;

	(void)unused;
	xtc_tail_span_begin("listening");
	while (xtc_proc_read(pipe_ends[0], &byte, 1) > 0)
		xtc_send(printer, &byte, 1);
}

static void request(void *unused)
{
	xtc_tail_span_t span = xtc_tail_span_begin_with("query", xtc_tail_str("request_id", "r-7"));

	(void)unused;
	burn_ms(40);
	xtc_proc_sleep(2 * MS);
	usleep(40000);
	xtc_proc_write(pipe_ends[1], "x", 1);
	xtc_tail_event("CacheMiss", xtc_tail_str("key", "caf\xc3\xa9"), xtc_tail_u64("bytes", 4096),
		       xtc_tail_i64("skew", -5), xtc_tail_f64("ratio", 0.25),
		       xtc_tail_bool("cold", 1));
	xtc_tail_app(3, 42);
	xtc_tail_global_queue(2);
	xtc_tail_span_end(&span);
}

static bool measure(void)
{
	xtc_counter_t *counter;
	xtc_gauge_t *gauge;
	xtc_hist_t *hist;
	xtc_dist_t *dist;

	if (xtc_counter_create("requests", &counter) || xtc_gauge_create("open", &gauge) ||
	    xtc_hist_create("query_ns", &hist) || xtc_dist_create("rows", &dist))
		return false;
	xtc_counter_add(counter, 7);
	xtc_gauge_set(gauge, -2);
	xtc_hist_record(hist, 80 * MS);
	xtc_dist_record(dist, 1.5);
	return true;
}

/* It dies with tasks, a span and a read in flight. */
static void store_and_die(void *unused)
{
	(void)unused;
	xtc_proc_sleep(1200 * MS);
	if (xtc_tail_dump_dial9(creat("segment.d9", 0644)) ||
	    xtc_tail_dump(creat("dump.xtcl", 0644)))
		_exit(1);
	raise(SIGKILL);
}

int main(void)
{
	xtc_loop_t *loop;

	if (pipe(pipe_ends) || !measure() || xtc_loop_init(&loop) ||
	    xtc_tail_app_name(3, "checkpoint") || xtc_tail_metadata("version", "example"))
		return 1;
	xtc_proc_spawn(loop, print, NULL, NULL, &printer);
	xtc_proc_spawn(loop, listen_for_ever, NULL, NULL, NULL);
	xtc_proc_spawn(loop, request, NULL, NULL, NULL);
	xtc_proc_spawn(loop, store_and_die, NULL, NULL, NULL);
	xtc_loop_run(loop);
	return 1;
}
