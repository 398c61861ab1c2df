/*
 * bench_traffic DIR SEGMENTS: records a service that is all churn, and spills a quarter of a
 * million events at a time. Every request is a new task with a span of its own.
 */
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

#include "xtc_tail.h"

#define WORKERS 4
#define REQUESTS 64       /* that each worker has under way */
#define ROUND_POLLS 10400 /* of one worker, between spills */

struct request {
	xtc_tail_task_t task;
	xtc_tail_span_t span;
	unsigned polls_left;
};

static pthread_barrier_t round_ends, round_begins;
static long segments;

static uint32_t next_noise(uint64_t *noise)
{
	*noise = *noise * 6364136223846793005U + 1442695040888963407U;
	return (uint32_t)(*noise >> 33);
}

static void poll_once(struct request *request, uint64_t *noise)
{
	static const char *const routes[] = {"get", "put", "list", "delete"};
	bool fresh = !request->polls_left;

	if (fresh) {
		request->polls_left = 1 + next_noise(noise) % 4;
		xtc_tail_task_spawn(&request->task, "request");
	} else {
		xtc_tail_task_wake(&request->task);
	}
	xtc_tail_local_queue(next_noise(noise) % 16);
	xtc_tail_task_run(&request->task);
	if (fresh)
		request->span =
			xtc_tail_span_begin_with(routes[next_noise(noise) % 4],
						 xtc_tail_u64("request_id", next_noise(noise)));
	for (volatile uint32_t spin = next_noise(noise) % 256; spin; spin--)
		continue;
	if (--request->polls_left) {
		xtc_tail_task_park(&request->task);
		return;
	}
	xtc_tail_span_end(&request->span);
	xtc_tail_task_exit(&request->task, 0);
}

static void *work(void *seed)
{
	struct request requests[REQUESTS] = {0};

	xtc_tail_worker_start("main");
	for (long segment = 0; segment < segments; segment++) {
		for (int poll = 0; poll < ROUND_POLLS; poll++) {
			poll_once(&requests[next_noise(seed) % REQUESTS], seed);
			if (next_noise(seed) % 8 == 0) {
				xtc_tail_worker_park();
				xtc_tail_worker_unpark();
			}
		}
		xtc_tail_worker_park();
		pthread_barrier_wait(&round_ends);
		pthread_barrier_wait(&round_begins);
		xtc_tail_worker_unpark();
	}
	return NULL;
}

int main(int argc, char **argv)
{
	static struct {
		_Alignas(64) uint64_t noise;
		pthread_t thread;
	} workers[WORKERS];

	if (argc != 3)
		return 2;
	segments = strtol(argv[2], NULL, 10);
	pthread_barrier_init(&round_ends, NULL, WORKERS + 1);
	pthread_barrier_init(&round_begins, NULL, WORKERS + 1);
	xtc_tail_enable(XTC_TAIL_SCHED | XTC_TAIL_APP);
	for (unsigned i = 0; i < WORKERS; i++) {
		workers[i].noise = i;
		if (pthread_create(&workers[i].thread, NULL, work, &workers[i].noise) != 0)
			return 1;
	}
	for (long segment = 0; segment < segments; segment++) {
		pthread_barrier_wait(&round_ends);
		if (xtc_tail_spill_dial9(argv[1]) != XTC_OK)
			return 1;
		pthread_barrier_wait(&round_begins);
	}
	for (unsigned i = 0; i < WORKERS; i++)
		pthread_join(workers[i].thread, NULL);
	return 0;
}
