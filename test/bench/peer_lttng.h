/* A tracepoint with two integers, as xtc_tail_app() has. LTTng reads this file several times. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER bench
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "peer_lttng.h"

#if !defined(BENCH_PEER_LTTNG_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define BENCH_PEER_LTTNG_H

#include <lttng/tracepoint.h>

LTTNG_UST_TRACEPOINT_EVENT(bench, event, LTTNG_UST_TP_ARGS(uint8_t, kind, uint64_t, detail),
			   LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint8_t, kind, kind)
						       lttng_ust_field_integer(uint64_t, detail,
									       detail)))

#endif

#include <lttng/tracepoint-event.h>
