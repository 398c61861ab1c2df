/* A loop's life, and its round: arrivals, timers, runnable procs, I/O. */
#include "loop/loop.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define SQ_ENTRIES 256
#define CQ_ENTRIES 4096

_Thread_local struct xtc_loop *this_loop;
static _Thread_local char error_text[256];

static pthread_rwlock_t loops_lock = PTHREAD_RWLOCK_INITIALIZER;
static struct xtc_loop *loops;
static uint32_t loops_made;

static int fail(int code, int error, const char *what, const char *advice)
{
	char reason[64];

	snprintf(error_text, sizeof(error_text), "%s: %s%s", what,
		 strerror_r(error, reason, sizeof(reason)), advice);
	errno = error;
	return code;
}

const char *xtc_loop_error(void)
{
	return error_text;
}

static int open_ring(struct io_uring *ring)
{
	struct io_uring_params params = {.flags = IORING_SETUP_CQSIZE, .cq_entries = CQ_ENTRIES};
	int error = -xtc_tail_uring_queue_init_params(SQ_ENTRIES, ring, &params);

	/* A filter may allow the one system call and refuse the other. */
	if (!error && (error = -io_uring_get_events(ring)))
		xtc_tail_uring_queue_exit(ring);
	if (error == EPERM || error == EACCES || error == ENOSYS)
		return fail(XTC_E_NOSYS, error, "io_uring is refused here",
			    " (by a seccomp filter, as in most containers, by the sysctl "
			    "kernel.io_uring_disabled, or by a kernel built without it)");
	if (error && error != EINVAL)
		return fail(XTC_E_RESOURCE, error, "cannot set up an io_uring", "");
	if (!error && (ring->features & IORING_FEAT_EXT_ARG))
		return XTC_OK;
	if (!error)
		xtc_tail_uring_queue_exit(ring);
	return fail(XTC_E_NOSYS, ENOSYS, "io_uring is too old here", " (Linux 5.11 is needed)");
}

int xtc_loop_init(xtc_loop_t **out)
{
	if (!out)
		return fail(XTC_E_INVAL, EINVAL, "there is nowhere to put the loop", "");
	*out = NULL;

	struct xtc_loop *loop = calloc(1, sizeof(*loop));
	int code =
		loop ? open_ring(&loop->ring) : fail(XTC_E_NOMEM, ENOMEM, "cannot make a loop", "");
	if (code == XTC_OK && (loop->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0) {
		code = fail(XTC_E_RESOURCE, errno, "cannot make an eventfd", "");
		xtc_tail_uring_queue_exit(&loop->ring);
	}
	if (code != XTC_OK) {
		free(loop);
		return code;
	}
	pthread_mutex_init(&loop->lock, NULL);
	pthread_rwlock_wrlock(&loops_lock);
	loop->id = loops_made++;
	loop->next = loops;
	loops = loop;
	pthread_rwlock_unlock(&loops_lock);
	xtc_tail_metadata("backend", "io_uring");
	*out = loop;
	return XTC_OK;
}

struct xtc_loop *loop_lock(uint32_t id)
{
	struct xtc_loop *loop = this_loop;

	if (loop && loop->id == id) {
		pthread_mutex_lock(&loop->lock);
		return loop;
	}
	pthread_rwlock_rdlock(&loops_lock);
	for (loop = loops; loop && loop->id != id;)
		loop = loop->next;
	if (loop)
		pthread_mutex_lock(&loop->lock);
	pthread_rwlock_unlock(&loops_lock);
	return loop;
}

void loop_enqueue(struct xtc_loop *loop, struct proc *proc)
{
	if (loop == this_loop) {
		queue_push(&loop->runnable, proc);
		return;
	}
	queue_push(&loop->arrivals, proc);
	if (!atomic_exchange(&loop->has_arrivals, true))
		eventfd_write(loop->doorbell, 1);
}

static void take_arrivals(struct xtc_loop *loop)
{
	if (!atomic_load(&loop->has_arrivals))
		return;
	pthread_mutex_lock(&loop->lock);
	atomic_store(&loop->has_arrivals, false);
	while (loop->arrivals.count)
		queue_push(&loop->runnable, queue_pop(&loop->arrivals));
	pthread_mutex_unlock(&loop->lock);
}

static int run_rounds(struct xtc_loop *loop)
{
	while (atomic_load(&loop->live)) {
		take_arrivals(loop);
		timers_fire(loop);
		/* Only those that are queued now, so that procs which yield cannot starve I/O. */
		for (size_t left = loop->runnable.count; left; left--) {
			struct proc *proc = queue_pop(&loop->runnable);

			xtc_tail_local_queue(loop->runnable.count);
			proc_run(proc);
		}
		bool stopping = atomic_load(&loop->stopping);
		int result = io_poll(loop, !stopping && !loop->runnable.count &&
						   atomic_load(&loop->live));
		if (result < 0)
			return fail(XTC_E_IO, -result, "the loop's io_uring failed", "");
		if (stopping)
			break;
	}
	return XTC_OK;
}

int xtc_loop_run(xtc_loop_t *loop)
{
	if (!loop || this_loop || atomic_exchange(&loop->running, true))
		return fail(XTC_E_INVAL, EINVAL,
			    "the loop is NULL, or it or this thread is running", "");
	this_loop = loop;
	xtc_tail_worker_start("xtc-loop");
	xtc_tail_worker_unpark();

	int code = run_rounds(loop);

	xtc_tail_worker_stop();
	this_loop = NULL;
	atomic_store(&loop->stopping, false);
	atomic_store(&loop->running, false);
	return code;
}

int xtc_loop_stop(xtc_loop_t *loop)
{
	int saved = errno;

	if (!loop)
		return XTC_E_INVAL;
	/* Counted, because once the flag is set the loop's owner may go on to free it. */
	atomic_fetch_add(&loop->stoppers, 1);
	atomic_store(&loop->stopping, true);
	eventfd_write(loop->doorbell, 1);
	atomic_fetch_sub(&loop->stoppers, 1);
	errno = saved;
	return XTC_OK;
}

int xtc_loop_fini(xtc_loop_t *loop)
{
	if (!loop)
		return XTC_OK;
	if (atomic_exchange(&loop->running, true))
		return XTC_E_INVAL;
	pthread_rwlock_wrlock(&loops_lock);
	struct xtc_loop **link = &loops;
	while (*link != loop)
		link = &(*link)->next;
	*link = loop->next;
	pthread_rwlock_unlock(&loops_lock);

	/* A sender or a stopper that found the loop a moment ago may still be at it. */
	pthread_mutex_lock(&loop->lock);
	pthread_mutex_unlock(&loop->lock);
	while (atomic_load(&loop->stoppers))
		sched_yield();

	bool released = io_cancel_all(loop);
	for (uint32_t i = 1; i <= loop->slot_count; i++)
		/* Better to leak a stack than have the kernel write to whatever is mapped next. */
		if (loop->slots[i].proc && (released || !loop->slots[i].proc->in_io))
			proc_free(loop->slots[i].proc);
	xtc_tail_uring_queue_exit(&loop->ring);
	close(loop->doorbell);
	pthread_mutex_destroy(&loop->lock);
	free(loop->slots);
	free(loop->timers);
	free(loop);
	return XTC_OK;
}
