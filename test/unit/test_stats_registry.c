/* Names, scrapes, the Prometheus text, and the recorder's own metrics. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "unit.h"
#include "xtc_stats.h"
#include "xtc_tail.h"

static xtc_counter_t *counter;
static xtc_gauge_t *gauge;
static xtc_hist_t *hist;
static xtc_dist_t *dist;

#define OK(call) ck_assert_int_eq(call, XTC_OK)

static void assert_refused(int code, int wanted, const char *words)
{
	xtc_tail_status_t status = {.size = sizeof(status)};

	ck_assert_int_eq(code, wanted);
	xtc_tail_status(&status);
	ck_assert_msg(strstr(status.last_error_text, words), "%s", status.last_error_text);
}

/* Lasts until the next call. */
static const char *scrape(void)
{
	static char *text;
	size_t bytes;

	free(text);
	ck_assert_int_ge(xtc_metrics_format_prometheus(&text, &bytes), 0);
	ck_assert_uint_eq(bytes, strlen(text));
	return text;
}

static void assert_scrape_has(const char *lines)
{
	ck_assert_msg(strstr(scrape(), lines), "no %s in %.3000s", lines, scrape());
}

START_TEST(bad_names_are_refused_with_the_cause)
{
	char long_name[257] = "";

	counter = (xtc_counter_t *)long_name;
	assert_refused(xtc_counter_create(NULL, &counter), XTC_E_INVAL, "no name");
	ck_assert_ptr_null(counter);
	assert_refused(xtc_gauge_create("", &gauge), XTC_E_INVAL, "no name");
	assert_refused(xtc_hist_create("h", NULL), XTC_E_INVAL, "handle");
	memset(long_name, 'x', 256);
	assert_refused(xtc_dist_create(long_name, &dist), XTC_E_RANGE, "255 bytes");
	OK(xtc_dist_create(long_name + 1, &dist));
	assert_refused(xtc_metrics_describe(dist, long_name), XTC_E_RANGE, "255 bytes");
	assert_refused(xtc_metrics_describe(NULL, "help"), XTC_E_INVAL, "NULL");
	assert_refused(xtc_metrics_iterate(NULL, NULL), XTC_E_INVAL, "callback");
	assert_refused(xtc_metrics_format_prometheus(NULL, NULL), XTC_E_INVAL, "nowhere");
}
END_TEST

START_TEST(names_that_clash_are_refused)
{
	xtc_counter_t *other;

	OK(xtc_counter_create("a.b", &counter));
	assert_refused(xtc_gauge_create("a.b", &gauge), XTC_E_INVAL, "one of that name");
	assert_refused(xtc_counter_create("aB_total", &other), XTC_E_INVAL, "from \"a.b\"");
	OK(xtc_hist_create("t_ns", &hist));
	assert_refused(xtc_gauge_create("t_ms", &gauge), XTC_E_INVAL, "from \"t_ns\"");
	OK(xtc_dist_create("d", &dist));
	assert_refused(xtc_gauge_create("d_mean", &gauge), XTC_E_INVAL, "from \"d\"");
	OK(xtc_gauge_create("e_stddev", &gauge));
	assert_refused(xtc_dist_create("e", &dist), XTC_E_INVAL, "from \"e_stddev\"");
}
END_TEST

START_TEST(the_limit_counts_live_metrics_and_a_new_one_starts_at_zero)
{
	xtc_gauge_t *last = NULL;
	char name[16];

	for (int i = 0; i < 4096; i++) {
		snprintf(name, sizeof(name), "g%d", i);
		if (xtc_gauge_create(name, &last) != XTC_OK)
			ck_abort_msg("cannot create %s", name);
	}
	assert_refused(xtc_gauge_create("more", &gauge), XTC_E_RESOURCE, "4,096");
	xtc_gauge_set(last, 9);
	xtc_gauge_destroy(last);
	OK(xtc_gauge_create(name, &gauge));
	ck_assert_ptr_eq(gauge, last);
	ck_assert_int_eq(xtc_gauge_read(gauge), 0);
}
END_TEST

static const struct {
	const char *name;
	bool counter;
	const char *line;
} exposures[] = {
	{"http.requests", true, "\nhttp_requests_total 1500\n"},
	{"jobs_total", true, "\njobs_total 1500\n"},
	{"cpu_ms_total", true, "\ncpu_seconds_total 1.5\n"},
	{"queueDepth", false, "\nqueue_depth 1500\n"},
	{"5xx: a/b {x}", false, "\n_5xx_a_b_x 1500\n"},
	{"__name__", false, "\n_name 1500\n"},
	{"idle.count", false, "\nidle_count_value 1500\n"},
	{"lag_us", false, "\nlag_seconds 0.0015\n"},
};

START_TEST(names_are_sanitised)
{
	if (exposures[_i].counter)
		OK(xtc_counter_create(exposures[_i].name, &counter));
	else
		OK(xtc_gauge_create(exposures[_i].name, &gauge));
	xtc_counter_add(counter, 1500);
	xtc_gauge_set(gauge, 1500);
	assert_scrape_has(exposures[_i].line);
}
END_TEST

START_TEST(the_text_has_help_types_and_cumulative_buckets)
{
	ck_assert_str_eq(scrape(), "");
	OK(xtc_gauge_create("g", &gauge));
	OK(xtc_metrics_describe(gauge, "a\\b\nc\x1b \xff \xc3\xa9"));
	xtc_gauge_set(gauge, INT64_MIN);
	ck_assert_str_eq(scrape(), "# HELP g a\\\\b\\nc  \xef\xbf\xbd \xc3\xa9\n# TYPE g gauge\n"
				   "g -9223372036854775808\n");

	OK(xtc_hist_create("h.bytes", &hist));
	xtc_hist_record(hist, 1024);
	xtc_hist_record(hist, 1025);
	xtc_hist_record(hist, INT64_C(1) << 41);
	assert_scrape_has("# HELP h_bytes h.bytes\n# TYPE h_bytes histogram\n");
	assert_scrape_has("{le=\"512\"} 0\nh_bytes_bucket{le=\"1024\"} 1\n"
			  "h_bytes_bucket{le=\"2048\"} 2\n");
	assert_scrape_has("{le=\"1099511627776\"} 2\nh_bytes_bucket{le=\"+Inf\"} 3\n"
			  "h_bytes_sum 2199023257601\nh_bytes_count 3\n");

	OK(xtc_dist_create("d", &dist));
	xtc_dist_record(dist, -1);
	xtc_dist_record(dist, 2);
	assert_scrape_has("# TYPE d summary\nd_sum 1\nd_count 2\n");
	assert_scrape_has("# TYPE d_stddev gauge\nd_stddev 1.5\n");
}
END_TEST

START_TEST(a_scraper_that_has_gone_raises_no_signal)
{
	char text[64] = "";
	int ends[2];

	OK(xtc_gauge_create("g", &gauge));
	OK(pipe(ends));
	ck_assert_int_eq(xtc_metrics_dump_prometheus(ends[1]), 1);
	ck_assert_int_gt(read(ends[0], text, sizeof(text) - 1), 0);
	ck_assert_str_eq(text, scrape());
	close(ends[0]);

	int code = xtc_metrics_dump_prometheus(ends[1]);
	int error = errno;
	assert_refused(code, XTC_E_IO, "Broken pipe");
	ck_assert_int_eq(error, EPIPE);
	assert_refused(xtc_metrics_dump_prometheus(-1), XTC_E_INVAL, "descriptor");
}
END_TEST

static int replace_it(const char *name, xtc_metric_kind_t kind, const void *handle, void *user)
{
	ck_assert_int_eq(kind, XTC_METRIC_COUNTER);
	ck_assert_ptr_eq(handle, counter);
	xtc_counter_destroy(counter);
	OK(xtc_counter_create("c", &counter));
	ck_assert_str_eq(name, "c");
	ck_assert_uint_eq(xtc_counter_read(handle), 7);
	return *(const int *)user;
}

START_TEST(a_callback_may_destroy_and_create)
{
	OK(xtc_counter_create("c", &counter));
	xtc_counter_add(counter, 7);
	ck_assert_int_eq(xtc_metrics_iterate(replace_it, &(int){0}), 1);

	OK(xtc_gauge_create("later", &gauge));
	xtc_counter_add(counter, 7);
	ck_assert_int_eq(xtc_metrics_iterate(replace_it, &(int){1}), 1);
}
END_TEST

static _Atomic bool stop;

static void *churn(void *name)
{
	while (!stop) {
		xtc_hist_t *own;

		if (xtc_hist_create(name, &own) != XTC_OK)
			abort();
		xtc_metrics_describe(own, name);
		xtc_hist_record(own, 5);
		xtc_hist_destroy(own);
	}
	return NULL;
}

START_TEST(scrapes_and_dumps_survive_churn)
{
	int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
	pthread_t threads[2];

	xtc_tail_enable(XTC_TAIL_SCHED);
	OK(pthread_create(&threads[0], NULL, churn, "first"));
	OK(pthread_create(&threads[1], NULL, churn, "second"));
	for (int seen = 0; seen < 100;) {
		const char *first = strstr(scrape(), "\nfirst_count ");

		seen += first != NULL;
		if (first)
			ck_assert(first[13] <= '1' && !strstr(first + 1, "\nfirst_count "));
		OK(xtc_tail_dump_dial9(nowhere));
	}
	stop = true;
	pthread_join(threads[0], NULL);
	pthread_join(threads[1], NULL);
}
END_TEST

#define POLLS 20000

static void *poll_often(void *unused)
{
	xtc_tail_task_t task = {0};

	xtc_tail_task_spawn(&task, "task");
	for (int i = 0; i < POLLS; i++) {
		xtc_tail_task_run(&task);
		xtc_tail_task_park(&task);
	}
	xtc_tail_task_exit(&task, 0);
	return unused;
}

START_TEST(the_tracer_counts_each_poll_once_though_rings_wrap_and_scrapes_race)
{
	pthread_t threads[3];

	OK(xtc_tail_configure("ring", "32K"));
	xtc_tail_enable(XTC_TAIL_SCHED);
	poll_often(NULL);
	OK(xtc_metrics_add_tracer());
	OK(xtc_metrics_add_tracer());
	assert_scrape_has("\nxtc_tail_poll_seconds_count 0\n");
	for (int i = 0; i < 3; i++)
		OK(pthread_create(&threads[i], NULL, poll_often, NULL));
	for (int i = 0; i < 3; i++)
		while (pthread_tryjoin_np(threads[i], NULL) != 0)
			scrape();
	assert_scrape_has("\nxtc_tail_poll_seconds_count 60000\n");
	assert_scrape_has("\nxtc_tail_lost_events_total 0\n");
}
END_TEST

START_TEST(the_tracer_goes_on_in_a_child)
{
	int status;

	OK(xtc_metrics_add_tracer());
	xtc_tail_enable(XTC_TAIL_SCHED);
	poll_often(NULL);
	assert_scrape_has("\nxtc_tail_poll_seconds_count 20000\n");

	pid_t child = fork();
	if (child == 0) {
		char *text;

		poll_often(NULL);
		_exit(xtc_metrics_format_prometheus(&text, NULL) != 5 ||
		      !strstr(text, "\nxtc_tail_poll_seconds_count 40000\n"));
	}
	ck_assert_int_eq(waitpid(child, &status, 0), child);
	ck_assert_int_eq(status, 0);
}
END_TEST

START_TEST(the_tracer_registers_all_or_nothing)
{
	OK(xtc_gauge_create("xtc_tail_poll_ns", &gauge));
	assert_refused(xtc_metrics_add_tracer(), XTC_E_INVAL, "xtc_tail_poll_ns");
	ck_assert_ptr_null(strstr(scrape(), "spills"));
	xtc_gauge_destroy(gauge);
	OK(xtc_metrics_add_tracer());
	assert_scrape_has("\nxtc_tail_spills_total 0\n");
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_test(tests, bad_names_are_refused_with_the_cause);
	tcase_add_test(tests, names_that_clash_are_refused);
	tcase_add_test(tests, the_limit_counts_live_metrics_and_a_new_one_starts_at_zero);
	tcase_add_loop_test(tests, names_are_sanitised, 0, sizeof(exposures) / sizeof(*exposures));
	tcase_add_test(tests, the_text_has_help_types_and_cumulative_buckets);
	tcase_add_test(tests, a_scraper_that_has_gone_raises_no_signal);
	tcase_add_test(tests, a_callback_may_destroy_and_create);
	tcase_add_test(tests, scrapes_and_dumps_survive_churn);
	tcase_add_test(tests, the_tracer_counts_each_poll_once_though_rings_wrap_and_scrapes_race);
	tcase_add_test(tests, the_tracer_goes_on_in_a_child);
	tcase_add_test(tests, the_tracer_registers_all_or_nothing);
}
