#include "flags.h"

#include "words.h"

#define SAY(flags, ...) intern_format(trace_strings((flags)->overview.trace), __VA_ARGS__)

void flags_observe(struct flags *self, struct trace *trace)
{
	overview_observe(&self->overview, trace);
}

static void flag_long_poll(struct flags *flags, const struct long_poll *poll)
{
	VEC_FOR (flag, flags->findings)
		if (flag->location == poll->poll.location) {
			flag->count++;
			flag->cost_ns += poll->duration_ns;
			return;
		}
	*VEC_PUSH(flags->findings) = (struct flag){
		.check = "long-poll",
		.severity =
			poll->duration_ns > 50 * NS_PER_MS ? SEVERITY_CRITICAL : SEVERITY_WARNING,
		.message = SAY(flags, "%s held its worker for %s.", poll->poll.location,
			       text_duration(poll->duration_ns).s),
		.fix = "Split the work up, or move it off the worker.",
		.evidence = {SAY(
			flags, "The median poll takes %s.",
			text_duration(histogram_percentile(&flags->overview.polls.durations, 50))
				.s)},
		.evidence_count = 1,
		.count = 1,
		.cost_ns = poll->duration_ns,
		.process = poll->process,
		.from_ns = poll->poll.start_ns,
		.until_ns = poll->poll.end_ns,
		.worker = poll->worker,
		.task = poll->poll.task,
		.location = poll->poll.location,
		.stack = poll->poll.stack,
		.off_cpu = poll->poll.off_cpu_samples > poll->poll.on_cpu_samples,
	};
}

void flags_finish(struct flags *self)
{
	overview_finish(&self->overview);
	VEC_FOR (poll, self->overview.polls.longest)
		if (poll->duration_ns > 10 * NS_PER_MS)
			flag_long_poll(self, poll);
	VEC_FOR (found, self->overview.setup.findings)
		*VEC_PUSH(self->findings) = (struct flag){found->check,
							  found->severity,
							  .message = found->message,
							  .fix = found->fix,
							  .setup = true,
							  .count = 1,
							  .worker = TRACE_NO_WORKER};
}

void flags_free(struct flags *self)
{
	overview_free(&self->overview);
	free(self->findings.items);
	free(self->blind_spots.items);
}
