/* What recording costs an echo server on libxtc_loop: it must keep 97% of its throughput. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "echo.h"
#include "timing.h"
#include "xtc_tail.h"

#define ROUNDS 301
#define REQUESTS 2048
#define TARGET 0.97

struct cost {
	double wall_ns, server_cpu_ns;
};

static void pin_server(void)
{
	bench_pin(1);
}

static double read_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static struct cost measure(struct echo *echo, unsigned sources)
{
	clockid_t server;

	pthread_getcpuclockid(echo->server, &server);
	xtc_tail_enable(sources);
	echo_drive(echo, 4 * ECHO_CONNECTIONS);

	struct cost before = {read_ns(CLOCK_MONOTONIC), read_ns(server)};
	echo_drive(echo, REQUESTS);
	return (struct cost){(read_ns(CLOCK_MONOTONIC) - before.wall_ns) / REQUESTS,
			     (read_ns(server) - before.server_cpu_ns) / REQUESTS};
}

static int ascending(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

static double median(double *values)
{
	qsort(values, ROUNDS, sizeof(*values), ascending);
	return values[ROUNDS / 2];
}

int main(void)
{
	static double kept[ROUNDS], wall_ns[ROUNDS], cpu_ns[ROUNDS], added_ns[ROUNDS];
	struct echo echo = {.on_server = pin_server};

	echo_start(&echo);
	/* Until the ring has wrapped, recording also pays for its pages. */
	xtc_tail_enable(XTC_TAIL_SCHED);
	while (!xtc_tail_dropped())
		echo_drive(&echo, REQUESTS);
	bench_pin(0);
	for (int round = 0; round < ROUNDS; round++) {
		struct cost costs[2];

		for (int turn = round; turn < round + 2; turn++)
			costs[turn % 2] = measure(&echo, turn % 2 ? XTC_TAIL_SCHED : 0);
		kept[round] = costs[0].wall_ns / costs[1].wall_ns;
		wall_ns[round] = costs[0].wall_ns;
		cpu_ns[round] = costs[0].server_cpu_ns;
		added_ns[round] = costs[1].server_cpu_ns - costs[0].server_cpu_ns;
	}
	echo_stop(&echo);
	printf("Echo over TCP, %d connections, %d bytes; medians of %d pairs of runs\n"
	       "  untraced  %.0f requests a second, %.0f ns of the server's CPU each\n"
	       "  traced    %.1f%% of that throughput (target %.0f%%), %.0f ns more CPU each\n",
	       ECHO_CONNECTIONS, ECHO_BYTES, ROUNDS, 1e9 / median(wall_ns), median(cpu_ns),
	       100 * median(kept), 100 * TARGET, median(added_ns));
	return median(kept) < TARGET;
}
