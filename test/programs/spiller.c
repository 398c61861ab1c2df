/*
 * spiller DIR SPILLS POLLS [hold [THREADS]]: a busy worker that spills after each so many polls.
 * With `hold` it then records POLLS more, as do THREADS other workers in turn, says "holding", and
 * waits to be killed.
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "xtc_tail.h"

#define TASKS 512

static xtc_tail_task_t tasks[TASKS];
static uint64_t noise = 1;
static sem_t worked;

static uint32_t next_noise(void)
{
	noise = noise * 6364136223846793005U + 1442695040888963407U;
	return (uint32_t)(noise >> 33);
}

/* Uneven tasks, times and queues, so that it compresses no better than a real service's trace. */
static void work(long polls)
{
	for (long i = 0; i < polls; i++) {
		xtc_tail_task_t *task = &tasks[next_noise() % TASKS];

		xtc_tail_task_adopt(task, "request", __FILE__, __LINE__);
		xtc_tail_task_wake(task);
		xtc_tail_local_queue(next_noise() % 16);
		xtc_tail_task_run(task);
		for (volatile uint32_t spin = next_noise() % 512; spin; spin--)
			continue;
		xtc_tail_task_park(task);
		if (next_noise() % 4 == 0) {
			xtc_tail_worker_park();
			xtc_tail_worker_unpark();
		}
	}
}

static void *work_and_stay(void *polls)
{
	xtc_tail_worker_start("other");
	work(*(long *)polls);
	sem_post(&worked);
	pause();
	return NULL;
}

int main(int argc, char **argv)
{
	if (argc < 4)
		return 2;
	long polls = strtol(argv[3], NULL, 10);

	xtc_tail_enable(XTC_TAIL_SCHED);
	xtc_tail_worker_start("main");
	for (long spills = strtol(argv[2], NULL, 10); spills > 0; spills--) {
		work(polls);
		if (xtc_tail_spill_dial9(argv[1]) != XTC_OK)
			return 1;
	}
	if (argc > 4) {
		work(polls);
		sem_init(&worked, 0, 0);
		for (long threads = argc > 5 ? strtol(argv[5], NULL, 10) : 0; threads > 0;
		     threads--) {
			pthread_t thread;

			if (pthread_create(&thread, NULL, work_and_stay, &polls) != 0 ||
			    sem_wait(&worked) != 0)
				return 1;
		}
		puts("holding");
		fflush(stdout);
		pause();
	}
	return 0;
}
