/* LTTng-UST as a peer. peers.py makes its session, and reads back what it recorded. */
#include "peer.h"

/* The linter reads this file even where LTTng is not installed. */
#if __has_include(<lttng/tracepoint.h>)

/* Its faster, inlined tracepoints. The analyzer cannot see how they register a thread. */
#ifndef __clang_analyzer__
#define _LGPL_SOURCE
#endif
#define LTTNG_UST_TRACEPOINT_DEFINE
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#include "peer_lttng.h"

/* Numbered, so that a lost one shows. */
static void emit(size_t events)
{
	static _Thread_local uint64_t emitted;

	for (uint64_t i = emitted, end = emitted += events; i < end; i++)
		lttng_ust_tracepoint(bench, event, 1, i);
}

static bool start(void)
{
	return lttng_ust_tracepoint_enabled(bench, event);
}

const struct peer bench_peers[] = {{"LTTng-UST", {8, 8}, 4000, emit, start}, {0}};

#endif
