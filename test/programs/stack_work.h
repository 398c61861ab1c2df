/* Work whose stacks and times are known, for the scenarios of stack_scenarios. */
#ifndef TEST_STACK_WORK_H
#define TEST_STACK_WORK_H

#include "burn.h"

#define BURNS(name, ms)                                                                            \
	DISTINCT static void name(void)                                                            \
	{                                                                                          \
		burn_ms(ms);                                                                       \
		__asm__ volatile("# " #name);                                                      \
	}

/* Runs a function as a task's one poll, and then parks for 30 ms. */
void poll_named(const char *name, void (*run)(void));

/*
 * The samplers ration their scans of threads and modules by what the last one cost, and in an
 * emulator the first is dear. This causes it, and waits until it has been paid for.
 */
void outlast_first_scans(void);

void nothing(void);
void spins(void);        /* for 150 ms */
void calls_sleeps(void); /* for 150 ms */

#endif
