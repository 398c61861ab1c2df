/* Uses CPU time in the function that it is inlined into. */
#ifndef TEST_BURN_H
#define TEST_BURN_H

#include <stdint.h>
#include <time.h>

/* It keeps its own frame and name, and is nobody's tail call. */
#define DISTINCT __attribute__((noinline))
#define NO_TAIL_CALL() __asm__ volatile("" ::: "memory")

static inline uint64_t cpu_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

static inline __attribute__((always_inline)) void burn_ms(unsigned ms)
{
	for (uint64_t until_ns = cpu_now_ns() + ms * UINT64_C(1000000); cpu_now_ns() < until_ns;)
		for (volatile int i = 0; i < 100000; i++)
			continue;
}

#endif
