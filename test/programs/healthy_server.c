/*
 * A loaded server with nothing wrong, and 100 snapshots of it: healthy_server DIR
 *
 * Beside the echo traffic, procs sleep, pass messages between two loops, and write to a file.
 */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../bench/echo.h"
#include "xtc_tail.h"

#define SNAPSHOTS 100

static struct echo echo;
static atomic_bool done;

static void *drive(void *unused)
{
	while (!done)
		echo_drive(&echo, 8 * ECHO_CONNECTIONS);
	return unused;
}

static void consume(void *unused)
{
	size_t size = 1;

	(void)unused;
	for (void *message; size && xtc_recv(&message, &size, -1) == XTC_OK;)
		xtc_free(message);
}

static void produce(void *consumer)
{
	int fd = open("/tmp", O_TMPFILE | O_RDWR, 0600);

	while (!done) {
		xtc_send(*(xtc_pid_t *)consumer, "tick", 4);
		if (fd >= 0 && (xtc_proc_pwrite(fd, "tick", 4, 0) != 4))
			abort();
		xtc_proc_sleep(300000);
	}
	xtc_send(*(xtc_pid_t *)consumer, NULL, 0);
}

static void *run(void *loop)
{
	xtc_loop_run(loop);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t client, second;
	xtc_loop_t *loop;
	xtc_pid_t consumer;
	char path[4096];

	xtc_tail_configure("ring", "64K");
	xtc_tail_enable(XTC_TAIL_SCHED | XTC_TAIL_MSG);
	echo_start(&echo);
	if (argc != 2 || xtc_loop_init(&loop) != XTC_OK)
		return 1;
	xtc_proc_spawn(echo.loop, consume, NULL, NULL, &consumer);
	xtc_proc_spawn(loop, produce, &consumer, NULL, NULL);
	pthread_create(&second, NULL, run, loop);
	pthread_create(&client, NULL, drive, NULL);
	for (int i = 0; i < SNAPSHOTS; i++) {
		usleep(12000);
		snprintf(path, sizeof(path), "%s/%03d.d9", argv[1], i);

		int fd = open(path, O_WRONLY | O_CREAT, 0600);
		if (xtc_tail_dump_dial9(fd) != XTC_OK)
			return 1;
		close(fd);
	}
	done = true;
	pthread_join(client, NULL);
	pthread_join(second, NULL);
	echo_stop(&echo);
	return xtc_loop_fini(loop) != XTC_OK;
}
