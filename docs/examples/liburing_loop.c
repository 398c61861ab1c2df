/*
 * A liburing loop that reports itself. Each stream is a task, and each step of its state machine is
 * a poll. It reads FILE with four streams.
 *
 *	cc liburing_loop.c -o liburing_loop $(pkg-config --cflags --libs xtc-tail liburing)
 *	XTC_TAIL_ENABLE=sched XTC_TAIL_DIR=trace ./liburing_loop FILE && xtc-tail analyze trace
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include <xtc_tail.h>
#include <xtc_tail_uring.h>

#define STREAMS 4
#define BLOCK 4096

struct stream {
	xtc_tail_task_t trace;
	uint64_t offset;
	char block[BLOCK];
};

static struct io_uring ring;
static int file, live = STREAMS;
static long total;

/* `result` is that of the stream's last read, or BLOCK to begin. */
static void step(struct stream *stream, int result)
{
	xtc_tail_task_run(&stream->trace);
	if (result < BLOCK) {
		xtc_tail_task_exit(&stream->trace, result < 0);
		live--;
		return;
	}
	/* Taken inside the poll, so the operation is this task's. The ring has an SQE for each. */
	struct io_uring_sqe *sqe = xtc_tail_uring_get_sqe(&ring);
	io_uring_prep_read(sqe, file, stream->block, BLOCK, stream->offset);
	io_uring_sqe_set_data(sqe, stream);
	stream->offset += STREAMS * BLOCK;
	xtc_tail_task_park_on(&stream->trace, XTC_TAIL_WAIT_IO, IORING_OP_READ);
}

int main(int argc, char **argv)
{
	static struct stream streams[STREAMS];

	if (argc != 2 || (file = open(argv[1], O_RDONLY)) < 0) {
		fputs("usage: liburing_loop FILE, which must be readable\n", stderr);
		return 2;
	}
	int error = -xtc_tail_uring_queue_init(STREAMS, &ring, 0);
	if (error) {
		fprintf(stderr, "io_uring: %s\n", strerror(error));
		return 1;
	}
	xtc_tail_metadata("backend", "io_uring");
	for (int i = 0; i < STREAMS; i++) {
		streams[i].offset = (uint64_t)i * BLOCK;
		xtc_tail_task_spawn(&streams[i].trace, "stream");
		step(&streams[i], BLOCK);
	}
	while (live) {
		struct io_uring_cqe *cqe;
		unsigned head, seen = 0;

		xtc_tail_uring_submit_and_wait(&ring, 1); /* the worker's park */
		xtc_tail_uring_for_each_cqe (&ring, head, cqe) {
			struct stream *stream = io_uring_cqe_get_data(cqe);

			total += cqe->res > 0 ? cqe->res : 0;
			xtc_tail_task_wake(&stream->trace);
			step(stream, cqe->res);
			seen++;
		}
		xtc_tail_uring_cq_advance(&ring, seen);
	}
	xtc_tail_uring_queue_exit(&ring);
	printf("%ld bytes\n", total);
	return 0;
}
