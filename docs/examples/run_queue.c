/*
 * A tiny scheduler that reports itself, and spills from a signal handler.
 *
 *   cc run_queue.c $(pkg-config --cflags --libs xtc-tail) -o run_queue
 *   XTC_TAIL_ENABLE=sched,app ./run_queue . && xtc-tail analyze xtc-tail-*.d9
 */
#include <signal.h>
#include <unistd.h>

#include <xtc_tail.h>

struct job {
	xtc_tail_task_t trace;
	int steps_left;
	unsigned step_us;
};

static const char *trace_dir;

static void spill(int signal)
{
	(void)signal;
	/* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): it is async-signal-safe. */
	xtc_tail_spill_dial9(trace_dir);
}

static void step(struct job *job)
{
	xtc_tail_span_t span =
		xtc_tail_span_begin_with("render", xtc_tail_i64("left", job->steps_left));

	usleep(job->step_us);
	xtc_tail_span_end(&span);
	job->steps_left--;
}

int main(int argc, char **argv)
{
	struct job jobs[2] = {{{0}, 50, 100}, {{0}, 1, 150000}};

	trace_dir = argc > 1 ? argv[1] : ".";
	signal(SIGUSR1, spill);
	xtc_tail_task_spawn(&jobs[0].trace, "ping");
	xtc_tail_task_spawn(&jobs[1].trace, "report");

	while (jobs[0].steps_left || jobs[1].steps_left)
		for (struct job *job = jobs; job < jobs + 2; job++) {
			if (!job->steps_left)
				continue;
			xtc_tail_task_run(&job->trace);
			step(job);
			if (job->steps_left)
				xtc_tail_task_yield(&job->trace);
			else
				xtc_tail_task_exit(&job->trace, 0);
		}
	xtc_tail_worker_park();
	return raise(SIGUSR1);
}
