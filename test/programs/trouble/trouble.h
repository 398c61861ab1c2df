/* Programs that crash, stall or hang. The tests set the triggers in the environment. */
#ifndef TEST_TROUBLE_H
#define TEST_TROUBLE_H

#include "../scenario.h"
#include "xtc_tail.h"

#define MS UINT64_C(1000000)
#define BAD_ADDRESS 0x1230
/* Kept whole and by name, for the tests to find in stacks. */
#define NAMED static __attribute__((noinline, used))

extern volatile unsigned after_call; /* so that a call is not the last thing, and keeps its frame */
extern _Thread_local xtc_tail_task_t task;

void begin_poll(const char *name);
void end_poll(void);
void history(unsigned events);
xtc_tail_status_t status(void);
void await_spills(uint64_t count);

/* Tells the test that it may act, and lasts until it closes our input. */
void await_test(void);

#endif
