/* For scenarios that are linked with the recorder. */
#ifndef TEST_RECORDED_H
#define TEST_RECORDED_H

#include "scenario.h"
#include "xtc_tail.h"

static inline void spill(void)
{
	REQUIRE(xtc_tail_spill_dial9(scenario_dir) == XTC_OK);
}

static inline xtc_tail_status_t status(void)
{
	xtc_tail_status_t now = {.size = sizeof(now)};

	REQUIRE(xtc_tail_status(&now) == XTC_OK);
	return now;
}

static inline void poll_once(xtc_tail_task_t *task)
{
	xtc_tail_task_wake(task);
	xtc_tail_task_run(task);
	xtc_tail_task_park(task);
}

/* Application events whose details count up from `first`. */
static inline void count_up(uint64_t first, uint64_t count)
{
	for (uint64_t i = first; i < first + count; i++)
		xtc_tail_app(1, i);
}

#endif
