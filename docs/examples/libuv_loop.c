/*
 * A libuv loop that reports itself. A handle or a request is a task, and each callback is a poll.
 *
 *	cc libuv_loop.c -o libuv_loop $(pkg-config --cflags --libs xtc-tail libuv)
 *	XTC_TAIL_ENABLE=sched XTC_TAIL_DIR=trace ./libuv_loop && xtc-tail analyze trace
 */
#include <stdlib.h>

#include <uv.h>
#include <xtc_tail.h>

#define TICKS 5
#define TICK_MS 2

struct ticker {
	uv_timer_t timer;
	xtc_tail_task_t trace;
	int ticks;
};

struct lookup {
	uv_work_t work;
	xtc_tail_task_t trace;
};

/*
 * Prepare handles run just before libuv waits, and check handles after the I/O callbacks. The first
 * of those callbacks to run a task unparks the worker by itself.
 */
static void before_wait(uv_prepare_t *handle)
{
	(void)handle;
	xtc_tail_worker_park();
}

static void after_wait(uv_check_t *handle)
{
	(void)handle;
	xtc_tail_worker_unpark();
}

/* On a thread of libuv's pool, which is a worker too. */
static void look_up(uv_work_t *work)
{
	struct lookup *lookup = work->data;

	xtc_tail_worker_start("libuv-pool");
	xtc_tail_task_run(&lookup->trace);
	uv_sleep(1);
	xtc_tail_task_park(&lookup->trace);
	xtc_tail_task_wake(&lookup->trace); /* from here it waits for the loop */
	xtc_tail_worker_park();
}

static void looked_up(uv_work_t *work, int status)
{
	struct lookup *lookup = work->data;

	xtc_tail_task_run(&lookup->trace);
	/* Use the result here. */
	xtc_tail_task_exit(&lookup->trace, status != 0);
	free(lookup);
}

static void tick(uv_timer_t *timer)
{
	struct ticker *ticker = timer->data;
	struct lookup *lookup = calloc(1, sizeof(*lookup));

	xtc_tail_task_run(&ticker->trace);
	if (lookup) {
		lookup->work.data = lookup;
		xtc_tail_task_spawn(&lookup->trace, "lookup");
		xtc_tail_task_wake(&lookup->trace);
		uv_queue_work(timer->loop, &lookup->work, look_up, looked_up);
	}
	if (++ticker->ticks < TICKS) {
		xtc_tail_task_park_on(&ticker->trace, XTC_TAIL_WAIT_TIMER,
				      xtc_clock_mono() + TICK_MS * 1000000);
		return;
	}
	uv_timer_stop(timer);
	xtc_tail_task_exit(&ticker->trace, 0);
}

int main(void)
{
	static struct ticker ticker;
	static uv_prepare_t prepare;
	static uv_check_t check;
	uv_loop_t *loop = uv_default_loop();

	uv_prepare_init(loop, &prepare);
	uv_prepare_start(&prepare, before_wait);
	uv_unref((uv_handle_t *)&prepare);
	uv_check_init(loop, &check);
	uv_check_start(&check, after_wait);
	uv_unref((uv_handle_t *)&check);

	uv_timer_init(loop, &ticker.timer);
	ticker.timer.data = &ticker;
	xtc_tail_task_spawn(&ticker.trace, "ticker");
	uv_timer_start(&ticker.timer, tick, 0, TICK_MS);

	xtc_tail_worker_start("libuv");
	return uv_run(loop, UV_RUN_DEFAULT);
}
