#include "timing.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define GAUGE_STEPS 2000
#define WHOLE_CORE_SLOWDOWN 1.1
#define LEAST_ROUNDS 15

static double now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* Each step is 8 dependent adds in each of so many independent chains. */
static inline __attribute__((always_inline)) double time_adds(int chains)
{
	size_t sums[4] = {0}, addend = 1;
	double start = now_ns();

	__asm__ volatile("" : "+r"(addend));
	for (int step = 0; step < GAUGE_STEPS; step++)
#pragma GCC unroll 32
		for (int add = 0; add < 8 * chains; add++) {
			sums[add % chains] += addend;
			__asm__ volatile("" : "+r"(sums[add % chains]));
		}
	return now_ns() - start;
}

/*
 * A core does four adds in the time of one, unless its other hardware thread is busy. In a virtual
 * machine that may be another guest, which nothing else here would show.
 */
static bool has_whole_core(void)
{
	return time_adds(4) < WHOLE_CORE_SLOWDOWN * time_adds(1);
}

static void time_case(struct bench_case *timed, size_t operations, int round)
{
	bool whole_core = has_whole_core();
	double start = now_ns();

	timed->run(operations);
	timed->ns[round] = (now_ns() - start) / (double)operations;
	timed->whole_core[round] = whole_core && has_whole_core();
	if (timed->settle)
		timed->settle();
}

void bench_measure(struct bench_case *cases, size_t count, size_t operations)
{
	for (size_t i = 0; i < count; i++)
		time_case(&cases[i], BENCH_WARM_ROUNDS * operations, 0);
	for (int round = 0; round < BENCH_ROUNDS; round++)
		for (size_t i = 0; i < count; i++)
			time_case(&cases[i], cases[i].operations ? cases[i].operations : operations,
				  round);
}

static int ascending(const void *left, const void *right)
{
	double a = *(const double *)left;
	double b = *(const double *)right;

	return (a > b) - (a < b);
}

static double median(double *values, size_t count)
{
	qsort(values, count, sizeof(*values), ascending);
	return values[count / 2];
}

double bench_median_ns(const struct bench_case *timed)
{
	double values[BENCH_ROUNDS];

	memcpy(values, timed->ns, sizeof(values));
	return median(values, BENCH_ROUNDS);
}

double bench_ratio(const struct bench_case *timed, const struct bench_case *base)
{
	double ratios[BENCH_ROUNDS];

	for (int round = 0; round < BENCH_ROUNDS; round++)
		ratios[round] = timed->ns[round] / base->ns[round];
	return median(ratios, BENCH_ROUNDS);
}

double bench_whole_core_ratio(const struct bench_case *timed, const struct bench_case *base)
{
	double ratios[BENCH_ROUNDS];
	size_t count = 0;

	for (int round = 0; round < BENCH_ROUNDS; round++)
		if (timed->whole_core[round] && base->whole_core[round])
			ratios[count++] = timed->ns[round] / base->ns[round];
	return count < LEAST_ROUNDS ? 0 : median(ratios, count);
}

bool bench_report(const char *title, const struct bench_case *cases, size_t count)
{
	bool held = true;
	int whole = 0;

	for (int round = 0; round < BENCH_ROUNDS; round++)
		whole += cases[0].whole_core[round];
	puts(title);
	if (whole >= LEAST_ROUNDS)
		printf("  (in brackets: the %d%% of rounds that had a whole core)\n",
		       100 * whole / BENCH_ROUNDS);
	for (size_t i = 0; i < count; i++) {
		double ratio = bench_ratio(&cases[i], &cases[0]);
		double whole_ratio = bench_whole_core_ratio(&cases[i], &cases[0]);

		printf("  %-36s %7.2f ns %6.2fx", cases[i].name, bench_median_ns(&cases[i]), ratio);
		if (whole_ratio > 0)
			printf(" (%5.2fx)", whole_ratio);
		if (cases[i].target > 0) {
			printf("  target %.2fx: %s", cases[i].target,
			       ratio <= cases[i].target ? "met" : "MISSED");
			held &= ratio <= cases[i].target;
		}
		putchar('\n');
	}
	return held;
}

void bench_pin(int nth)
{
	cpu_set_t allowed;
	cpu_set_t one;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &allowed) && nth-- == 0) {
			CPU_ZERO(&one);
			CPU_SET(cpu, &one);
			sched_setaffinity(0, sizeof(one), &one);
		}
}
