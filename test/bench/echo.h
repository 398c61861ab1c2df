/* A TCP echo server on libxtc_loop and a client that saturates it, each on a thread of its own. */
#ifndef BENCH_ECHO_H
#define BENCH_ECHO_H

#include <pthread.h>
#include <stddef.h>

#include "xtc_proc.h"

#define ECHO_CONNECTIONS 32
#define ECHO_BYTES 64

struct echo {
	xtc_loop_t *loop;
	pthread_t server;
	int listener;
	int clients[ECHO_CONNECTIONS];
	void (*on_server)(void); /* may be set beforehand: called first on the server's thread */
};

/* Exits with 77 where io_uring is refused, and with 1 on any other failure. */
void echo_start(struct echo *echo);
/* Keeps a request in flight on every connection until about so many have been answered. */
void echo_drive(struct echo *echo, size_t requests);
void echo_stop(struct echo *echo);

#endif
