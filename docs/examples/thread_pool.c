/*
 * A thread pool that reports itself. Each job is a task with one poll.
 *
 *	cc thread_pool.c -o thread_pool -pthread $(pkg-config --cflags --libs xtc-tail)
 *	XTC_TAIL_ENABLE=sched XTC_TAIL_DIR=trace ./thread_pool && xtc-tail analyze trace
 */
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

#include <xtc_tail.h>

#define THREADS 2
#define JOBS 40

struct job {
	xtc_tail_task_t trace; /* zeroed, like the rest */
	long work_ns;
	struct job *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct job *first, **last = &first;
static size_t depth;
static bool closed;

static void submit(const char *kind, long work_ns)
{
	struct job *job = calloc(1, sizeof(*job));

	if (!job)
		abort();
	job->work_ns = work_ns;
	/* Both before a worker can see it. The wake makes its time in the queue a measured delay.
	 */
	xtc_tail_task_spawn(&job->trace, kind);
	xtc_tail_task_wake(&job->trace);

	pthread_mutex_lock(&lock);
	*last = job;
	last = &job->next;
	depth++; /* not inside the hook, whose arguments are not evaluated while it is off */
	xtc_tail_global_queue(depth);
	pthread_cond_signal(&changed);
	pthread_mutex_unlock(&lock);
}

static struct job *take(void)
{
	pthread_mutex_lock(&lock);
	while (!first && !closed) {
		xtc_tail_worker_park();
		pthread_cond_wait(&changed, &lock);
		xtc_tail_worker_unpark();
	}
	struct job *job = first;
	if (job) {
		first = job->next;
		last = first ? last : &first;
		depth--;
	}
	pthread_mutex_unlock(&lock);
	return job;
}

static void *work(void *unused)
{
	xtc_tail_worker_start("pool");
	for (struct job *job; (job = take()); free(job)) {
		xtc_tail_task_run(&job->trace);
		nanosleep(&(struct timespec){0, job->work_ns}, NULL);
		xtc_tail_task_exit(&job->trace, 0);
	}
	return unused;
}

int main(void)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, work, NULL);
	for (int i = 0; i < JOBS; i++)
		submit(i == 10 ? "report" : "lookup", i == 10 ? 30000000 : 100000);

	pthread_mutex_lock(&lock);
	closed = true;
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&lock);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
