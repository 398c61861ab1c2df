/* Each request parses for 1 ms of CPU time, compresses for 4 and sleeps for 40, inside one poll. */
#include <time.h>

#include "xtc_tail.h"

#define REQUESTS 12
#define MS 1000000L

static long cpu_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 * MS + now.tv_nsec;
}

static void spin(const char *name, long ns)
{
	xtc_tail_span_t span = xtc_tail_span_begin(name);

	for (long until = cpu_ns() + ns; cpu_ns() < until;)
		;
	xtc_tail_span_end(&span);
}

__attribute__((noinline)) static void wait_for_disk(void)
{
	xtc_tail_span_t span = xtc_tail_span_begin("store");
	struct timespec left = {.tv_nsec = 40 * MS};

	while (nanosleep(&left, &left) != 0)
		;
	xtc_tail_span_end(&span);
}

static void serve(xtc_tail_task_t *task)
{
	xtc_tail_task_wake(task);
	xtc_tail_worker_unpark();
	xtc_tail_task_run(task);
	xtc_tail_span_t span = xtc_tail_span_begin("request");
	spin("parse", MS);
	spin("compress", 4 * MS);
	wait_for_disk();
	xtc_tail_span_end(&span);
	xtc_tail_task_park(task);
	xtc_tail_worker_park();
}

int main(int argc, char **argv)
{
	xtc_tail_task_t task = {0};

	xtc_tail_worker_start("stages");
	xtc_tail_task_spawn(&task, "connection");
	xtc_tail_worker_park();
	for (int i = 1; argc == 2 && i <= REQUESTS; i++) {
		serve(&task);
		if (i % 4 == 0 && xtc_tail_spill_dial9(argv[1]) != XTC_OK)
			return 1;
	}
	return argc != 2;
}
