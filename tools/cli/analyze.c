#include <inttypes.h>

#include "commands.h"
#include "sections.h"

#define MARGIN_NS 100000 /* around a poll, enough to show what woke it */

static void suggest_window(const struct reading *reading, const struct trace_process *process,
			   const char *option, uint64_t id, uint64_t from_ns, uint64_t length_ns)
{
	reading_print_command(reading, "events", process);
	printf(" --%s %" PRIu64 " --from %s --to %s", option, id,
	       text_offset(process, trace_elapsed(MARGIN_NS, from_ns)).s,
	       text_offset(process, from_ns + length_ns + MARGIN_NS).s);
}

/* It points at the worst thing in the report. */
static void suggest(const struct reading *reading, const struct overview *overview)
{
	const struct polls *polls = &overview->polls;
	const struct long_poll *poll = polls->longest.count ? polls->longest.items : NULL;
	const struct long_delay *delay =
		overview->delays.long_count ? overview->delays.longest.items : NULL;

	fputs("\nNext: ", stdout);
	if (!overview->census.activity) {
		fputs("xtc-tail record --help", stdout);
	} else if (reading->options.field.name) {
		reading_print_command(reading, "events", NULL);
		fputs(" --field ", stdout);
		text_write_shell_word(stdout, reading->options.field.name);
	} else if (poll && (!delay || 2 * poll->duration_ns >= delay->delay_ns)) {
		/* A long poll delays the tasks behind it, so it is the likelier cause. */
		suggest_window(reading, poll->process, "worker", poll->worker, poll->poll.start_ns,
			       poll->duration_ns);
	} else if (delay) {
		suggest_window(reading, delay->process, "task", delay->task, delay->ready_ns,
			       delay->delay_ns);
	} else {
		reading_print_command(reading, "events", NULL);
		fputs(" --summary", stdout);
	}
	putchar('\n');
}

static int run(int argc, char **argv)
{
	struct reading reading = {0};
	struct overview overview = {0};

	reading_open(&reading, &cmd_analyze, cli_parse(&cmd_analyze, argc, argv, &reading));
	overview_observe(&overview, reading.trace);
	bool read = reading_run(&reading);
	if (read)
		overview_finish(&overview);
	if (read && reading.json) {
		json_t *result = census_json(&overview.census);
#define RENDER_JSON(name) section_##name##_json(result, &overview);
		SECTIONS(RENDER_JSON)
		json_print(result);
	} else if (read) {
#define RENDER_TEXT(name) section_##name##_text(&reading, &overview);
		SECTIONS(RENDER_TEXT)
		suggest(&reading, &overview);
	}
	overview_free(&overview);
	trace_close(reading.trace);
	return read ? CLI_OK : CLI_ERROR;
}

const struct cli_command cmd_analyze = {
	.name = "analyze",
	.summary = "report what the workers did, and what was slow",
	.usage = "[OPTION]... PATH...",
	.description =
		"Reports setup problems, coverage, workers, long polls, scheduling delay, queues,\n"
		"tasks, samples, spans, metrics and heap samples. PATH is a dial9 trace, plain or\n"
		"gzip, or a directory, which is searched recursively.",
	.example = "xtc-tail analyze trace/\n"
		   "xtc-tail analyze trace/ --json | jq '.long_polls[0]'",
	.options = reading_options,
	.run = run,
};
