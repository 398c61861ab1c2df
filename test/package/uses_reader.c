/* uses_reader PATH: prints how many events the trace has. C or C++. */
#include <inttypes.h>
#include <stdio.h>
#include <xtc_tail_trace.h>

int main(int argc, char **argv)
{
	const char *path = argc == 2 ? argv[1] : "";
	const struct xtc_trace_summary *summary;
	xtc_trace_t *trace;

	if (xtc_trace_open(&path, 1, NULL, &trace) != XTC_OK ||
	    xtc_trace_summarize(trace, &summary) != XTC_OK)
		return 1;
	printf("%" PRIu64 "\n", summary->events);
	xtc_trace_close(trace);
	return 0;
}
