/* Times an operation with a counter and a histogram, and prints what Prometheus would scrape. */
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include <xtc_stats.h>
#include <xtc_tail.h>

static xtc_counter_t *queries;
static xtc_hist_t *query_ns;

static void run_query(int number)
{
	nanosleep(&(struct timespec){.tv_nsec = number == 400 ? 30000000 : 500000}, NULL);
}

static void timed_query(int number)
{
	/* Counted first, so the counter less the histogram's count is the number in progress. */
	xtc_counter_inc(queries);
	int64_t start_ns = xtc_clock_mono();
	run_query(number);
	xtc_hist_record(query_ns, xtc_clock_mono() - start_ns);
}

int main(void)
{
	if (xtc_counter_create("db.queries", &queries) != XTC_OK ||
	    xtc_hist_create("db.query_ns", &query_ns) != XTC_OK ||
	    xtc_metrics_add_tracer() != XTC_OK) {
		xtc_tail_status_t status = {.size = sizeof(status)};

		xtc_tail_status(&status);
		fprintf(stderr, "%s\n", status.last_error_text);
		return 1;
	}
	xtc_metrics_describe(queries, "Queries begun.");
	xtc_metrics_describe(query_ns, "How long each query took.");

	for (int number = 0; number < 500; number++)
		timed_query(number);

	int written = xtc_metrics_dump_prometheus(STDOUT_FILENO);
	xtc_hist_destroy(query_ns);
	xtc_counter_destroy(queries);
	return written < 0;
}
