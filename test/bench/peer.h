/* Another tracer, as a module that exports `bench_peers`: these, up to one with no name. */
#ifndef BENCH_PEER_H
#define BENCH_PEER_H

#include <stdbool.h>
#include <stddef.h>

struct peer {
	const char *name;
	double lead[2]; /* the target for our rate over its, on one and two threads */
	size_t turn; /* events that take about as long as our turn, and so are interrupted as rarely
		      */
	void (*emit)(size_t events); /* an even number; on any thread */
	bool (*start)(void);         /* optional: false if it cannot record */
	void (*drain)(void);         /* optional: waits until it has dealt with every event */
};

#endif
