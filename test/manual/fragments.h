/* What the manual's fragments of C take for granted. */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <uv.h>

#include <xtc_stats.h>
#include <xtc_tail.h>
#include <xtc_tail_trace.h>
#include <xtc_tail_uring.h>

#define BLOCK 4096

struct work {
	xtc_tail_task_t trace;
	char block[BLOCK];
	uint64_t offset;
};

extern struct work *job, *stream;
extern const char *kind, *key;
extern uint64_t id;
extern pthread_cond_t changed;
extern pthread_mutex_t lock;
extern struct io_uring ring;
extern struct io_uring_sqe *sqe;
extern struct io_uring_cqe *cqe;
extern unsigned head, seen;
extern int file;

void do_the_work(struct work *work);
void run_query(int number);
struct work *stream_of(const struct io_uring_cqe *completion);
