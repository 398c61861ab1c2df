#include "pool.h"

#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct worker {
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t has_work;
	struct task *head, *tail;
	bool stopping;
	void (*prepare)(void);
};

static struct worker workers[POOL_WORKERS];
struct pool_waits pool_longest;

static void raise_to(_Atomic int64_t *longest_ns, int64_t ns)
{
	for (int64_t seen = *longest_ns; ns > seen;)
		if (atomic_compare_exchange_weak(longest_ns, &seen, ns))
			break;
}

static void enqueue(struct worker *worker, struct task *task)
{
	task->queued = true;
	task->next = NULL;
	task->queued_ns = xtc_clock_mono();
	*(worker->head ? &worker->tail->next : &worker->head) = task;
	worker->tail = task;
	pthread_cond_signal(&worker->has_work);
}

/* With the lock held, before and after. */
static void run_next(struct worker *worker)
{
	struct task *task = worker->head;

	worker->head = task->next;
	task->queued = false;
	task->running = true;
	xtc_tail_task_run(&task->trace);
	raise_to(&pool_longest.task_ns, xtc_clock_mono() - task->queued_ns);
	pthread_mutex_unlock(&worker->lock);
	enum step step = task->poll(task);
	if (step == STEP_EXIT)
		xtc_tail_task_exit(&task->trace, 0);
	else if (step == STEP_YIELD)
		xtc_tail_task_yield(&task->trace);
	else
		xtc_tail_task_park(&task->trace);
	pthread_mutex_lock(&worker->lock);
	task->running = false;
	if (step == STEP_YIELD || (step == STEP_PARK && task->woken_again))
		enqueue(worker, task);
	task->woken_again = false;
}

void pool_read_run_queue(void)
{
	static _Thread_local int64_t before_ns;
	static _Thread_local int fd = -1;
	char line[128] = "";

	if (fd < 0)
		fd = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
	const char *second = pread(fd, line, sizeof(line) - 1, 0) > 0 ? strchr(line, ' ') : NULL;
	int64_t ns = second ? strtoll(second, NULL, 10) : 0;
	raise_to(&pool_longest.run_queue_ns, ns - before_ns);
	before_ns = ns;
}

static void *work(void *argument)
{
	struct worker *worker = argument;

	pthread_setname_np(pthread_self(), "worker");
	if (worker->prepare)
		worker->prepare();
	pthread_mutex_lock(&worker->lock);
	xtc_tail_worker_unpark();
	while (worker->head || !worker->stopping) {
		pool_read_run_queue();
		if (worker->head) {
			run_next(worker);
			continue;
		}
		xtc_tail_worker_park();
		pthread_cond_wait(&worker->has_work, &worker->lock);
		xtc_tail_worker_unpark();
		if (worker->head)
			raise_to(&pool_longest.rousing_ns,
				 xtc_clock_mono() - worker->head->queued_ns);
	}
	pthread_mutex_unlock(&worker->lock);
	xtc_tail_worker_stop();

	return NULL;
}

void pool_start(void (*prepare)(void))
{
	workers[0].prepare = prepare;
	for (struct worker *worker = workers; worker < workers + POOL_WORKERS; worker++) {
		pthread_mutex_init(&worker->lock, NULL);
		pthread_cond_init(&worker->has_work, NULL);
		if (pthread_create(&worker->thread, NULL, work, worker) != 0)
			errx(1, "cannot start a worker");
	}
}

void pool_stop(void)
{
	for (struct worker *worker = workers; worker < workers + POOL_WORKERS; worker++) {
		pthread_mutex_lock(&worker->lock);
		worker->stopping = true;
		pthread_cond_signal(&worker->has_work);
		pthread_mutex_unlock(&worker->lock);
		pthread_join(worker->thread, NULL);
	}
}

void pool_spawn_at(struct task *task, const char *name, const char *file, unsigned line)
{
	struct worker *worker = &workers[task->worker];

	pthread_mutex_lock(&worker->lock);
	xtc_tail_task_spawn_at(&task->trace, name, file, line);
	enqueue(worker, task);
	pthread_mutex_unlock(&worker->lock);
}

void pool_wake(struct task *task)
{
	struct worker *worker = &workers[task->worker];

	pthread_mutex_lock(&worker->lock);
	if (!task->queued)
		xtc_tail_task_wake(&task->trace);
	if (task->running)
		task->woken_again = true;
	else if (!task->queued)
		enqueue(worker, task);
	pthread_mutex_unlock(&worker->lock);
}
