/*
 * Prints a trace's workers, and every poll that took over ten times the 99th percentile.
 *
 *	cc read_trace.c $(pkg-config --cflags --libs xtc-tail-trace) -o read_trace
 *	./read_trace trace/
 */
#include <inttypes.h>
#include <stdio.h>

#include <xtc_tail_trace.h>

/* Text from a trace can hold terminal escapes. */
static void print_text(const char *text)
{
	for (; *text; text++)
		putchar(*text >= ' ' && *text <= '~' ? *text : '?');
	putchar('\n');
}

static int print_if_long(const struct xtc_trace_poll *poll, void *user)
{
	const uint64_t *p99_ns = user;

	if (poll->duration_ns > 10 * *p99_ns) {
		printf("%10.3f ms: %.3f ms in task %" PRIu64 ", ",
		       (double)xtc_trace_offset_ns(poll->process, poll->start_ns) / 1e6,
		       (double)poll->duration_ns / 1e6, poll->task);
		print_text(poll->location);
	}
	return 0;
}

static int report(xtc_trace_t *trace)
{
	const struct xtc_trace_summary *summary;
	int result = xtc_trace_summarize(trace, &summary);

	if (result != XTC_OK)
		return result;
	printf("%" PRIu64 " events, %" PRIu64 " lost\n", summary->events, summary->lost_events);
	for (const struct xtc_trace_worker *const *worker = summary->workers; *worker; worker++)
		printf("worker %" PRIu64 ": %" PRIu64 " polls, %.1f%% active\n", (*worker)->id,
		       (*worker)->polls, 100 * (*worker)->utilization);

	uint64_t p99_ns = summary->polls->p99_ns;
	struct xtc_trace_callbacks callbacks = {.size = sizeof(callbacks), .poll = print_if_long};
	return xtc_trace_read(trace, &callbacks, &p99_ns);
}

int main(int argc, char **argv)
{
	xtc_trace_t *trace;

	if (xtc_trace_open((const char *const *)argv + 1, (size_t)argc - 1, NULL, &trace) !=
	    XTC_OK) {
		fputs("usage: read_trace PATH...\n", stderr);
		return 2;
	}
	int result = report(trace);
	if (result != XTC_OK)
		fprintf(stderr, "%s\n", xtc_trace_error(trace));
	xtc_trace_close(trace);
	return result == XTC_OK ? 0 : 2;
}
