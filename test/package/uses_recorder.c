/* uses_recorder DIR MS: records one poll that runs for so long. C or C++. */
#include <stdio.h>
#include <stdlib.h>
#include <xtc_stats.h>
#include <xtc_tail.h>

#include "../programs/burn.h"

static DISTINCT void slow_handler(unsigned ms)
{
	xtc_tail_span_t span = xtc_tail_span_begin_with("handler", xtc_tail_u64("ms", ms));

	burn_ms(ms);
	xtc_tail_span_end(&span);
}

int main(int argc, char **argv)
{
	xtc_tail_task_t task = {0};
	xtc_counter_t *requests;

	if (argc != 3 || xtc_counter_create("requests", &requests) != XTC_OK)
		return 1;
	xtc_tail_task_spawn(&task, "request");
	xtc_tail_task_run(&task);
	slow_handler((unsigned)strtoul(argv[2], NULL, 10));
	xtc_tail_task_exit(&task, 0);
	xtc_counter_destroy(requests);
	printf("%s %s %d.%d.%d\n", xtc_tail_version(), XTC_TAIL_VERSION, XTC_TAIL_VERSION_MAJOR,
	       XTC_TAIL_VERSION_MINOR, XTC_TAIL_VERSION_PATCH);
	/* Stopping hands over the samples that the helper thread still holds. */
	xtc_tail_disable();
	return xtc_tail_spill_dial9(argv[1]) != XTC_OK;
}
