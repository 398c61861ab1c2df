/* What the soak's threads do. Each counts the events that it makes, as it makes them. */
#ifndef SOAK_WORK_H
#define SOAK_WORK_H

#include <liburing.h>
#include <stdio.h>

struct bench {
	struct io_uring uring;
	int pipe_fds[2];
};

void work_prepare(void);

/* A forked child counts from zero. */
void work_forget(void);

/* Prints the counts as the members of a JSON object, under the names that their events have. */
void work_print_counts(FILE *out);

/* Returns 0, or the errno with which io_uring was refused. */
int bench_open(struct bench *bench);
void bench_close(struct bench *bench);

/* Runs so many tasks, with messages, spans, metrics, I/O and some CPU time, and then parks. */
void work_serve(struct bench *bench, unsigned tasks);

/* One poll that blocks for so long. */
void work_stall(unsigned ms);

/* Numbered events, faster than any spill. For one thread only. */
void work_flood(unsigned events);

/* Hooks and a metric. Async-signal-safe. */
void work_in_handler(void);

/* Makes each kind of mistake that the ledger must catch in a recorder. */
void work_miscount(void);

#endif
