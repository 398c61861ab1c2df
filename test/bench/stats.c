/* What a metric's update costs beside one atomic add, and how a counter scales to two threads. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "timing.h"
#include "xtc_stats.h"
#include "xtc_tail.h"

#define OPERATIONS 100000
#define LEAST_SPEEDUP 1.8
#define VALUES 1024

static _Alignas(128) int64_t values[VALUES];
static xtc_counter_t *counter;
static xtc_gauge_t *gauge;
static xtc_hist_t *hist;
static xtc_dist_t *dist;

static void add_atomically(size_t operations)
{
	static _Thread_local _Alignas(128) _Atomic uint64_t word;

	while (operations--)
		atomic_fetch_add_explicit(&word, 1, memory_order_relaxed);
}

static void increment(size_t operations)
{
	while (operations--)
		xtc_counter_inc(counter);
}

static void add_to_gauge(size_t operations)
{
	while (operations--)
		xtc_gauge_add(gauge, 1);
}

static void record_in_hist(size_t operations)
{
	while (operations--)
		xtc_hist_record(hist, values[operations % VALUES]);
}

static void record_in_dist(size_t operations)
{
	while (operations--)
		xtc_dist_record(dist, (double)values[operations % VALUES]);
}

/* What the second thread is to do. It spins, so that waking it is no part of a short round. */
static _Alignas(128) void (*_Atomic job)(size_t operations);
static _Atomic bool finished;

static void *second_thread(void *unused)
{
	bench_pin(1);
	while (!finished) {
		void (*run)(size_t) = job;

		if (run) {
			run(OPERATIONS / 2);
			job = NULL;
		}
	}
	return unused;
}

static void share(void (*run)(size_t), size_t operations)
{
	for (size_t done = 0; done < operations; done += OPERATIONS) {
		job = run;
		run(OPERATIONS / 2);
		while (job)
			;
	}
}

static void do_nothing(size_t operations)
{
	(void)operations;
}

/*
 * Before each turn. If the second thread has lost its CPU, the wait for it is no part of a turn;
 * otherwise it falls on the same case in round after round, and the median shows it.
 */
static void meet(void)
{
	share(do_nothing, 1);
}

static void increment_in_two(size_t operations)
{
	share(increment, operations);
}

/* What the machine allows two threads that share nothing. */
static void add_atomically_in_two(size_t operations)
{
	share(add_atomically, operations);
}

static bool report_threads(void)
{
	static struct bench_case cases[] = {
		{"one thread", increment, 0, meet},
		{"two threads", increment_in_two, 1 / LEAST_SPEEDUP, meet},
		{"two threads, each on its own word", add_atomically_in_two, 0, meet},
	};

	bench_measure(cases, 3, OPERATIONS);
	bool held = bench_report("An increment of one counter, in wall time", cases, 3);
	printf("  two threads have %.2fx one thread's rate; the target is %.1fx\n",
	       bench_median_ns(&cases[0]) / bench_median_ns(&cases[1]), LEAST_SPEEDUP);
	return held;
}

static void poll_a_task(size_t operations)
{
	static xtc_tail_task_t task;

	while (operations--) {
		xtc_tail_task_wake(&task);
		xtc_tail_task_run(&task);
		xtc_tail_task_yield(&task);
	}
}

/* The tracer's metrics cannot be taken away again, so the two cases cannot take turns. */
static void report_tracer(void)
{
	static struct bench_case cases[] = {{"without the tracer's metrics", poll_a_task},
					    {"with them", poll_a_task}};

	xtc_tail_enable(XTC_TAIL_SCHED);
	bench_measure(&cases[0], 1, OPERATIONS);
	xtc_metrics_add_tracer();
	bench_measure(&cases[1], 1, OPERATIONS);
	bench_report("A wake and a poll", cases, 2);
}

int main(void)
{
	static struct bench_case updates[] = {
		{"uncontended atomic add", add_atomically},
		{"xtc_counter_inc", increment, 1.5},
		{"xtc_gauge_add", add_to_gauge},
		{"xtc_hist_record", record_in_hist, 3},
		{"xtc_dist_record", record_in_dist},
	};
	pthread_t second;

	/* Spread over 30 powers of two, in no order that a branch predictor could use. */
	for (uint64_t i = 0, noise = 1; i < VALUES; i++) {
		noise = noise * 6364136223846793005U + 1442695040888963407U;
		values[i] = (int64_t)(noise >> (34 + (noise >> 20) % 30));
	}
	if (xtc_counter_create("counter", &counter) || xtc_gauge_create("gauge", &gauge) ||
	    xtc_hist_create("hist", &hist) || xtc_dist_create("dist", &dist) ||
	    pthread_create(&second, NULL, second_thread, NULL))
		return EXIT_FAILURE;
	bench_pin(0);

	bool held = report_threads();
	finished = true;
	pthread_join(second, NULL);
	bench_measure(updates, sizeof(updates) / sizeof(*updates), OPERATIONS);
	held &= bench_report("An update", updates, sizeof(updates) / sizeof(*updates));
	report_tracer();
	return held ? EXIT_SUCCESS : EXIT_FAILURE;
}
