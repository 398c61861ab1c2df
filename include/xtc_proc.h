/*
 * libxtc_loop: a small fiber loop on io_uring, one for each thread, that reports itself to
 * xtc-tail. Build with `pkg-config xtc-tail-loop`.
 *
 * A proc is a fiber with a mailbox. It stays on its loop, and runs until it calls something here
 * that waits. Calls that return int give XTC_OK or an XTC_E_* code unless they say otherwise. None
 * is async-signal-safe but xtc_loop_stop(). A loop does not survive fork().
 */
#ifndef XTC_PROC_H
#define XTC_PROC_H

#include <sys/socket.h>
#include <sys/types.h>

#include "xtc.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct xtc_loop xtc_loop_t;

/*
 * Makes a loop, which the caller gives to xtc_loop_fini(). XTC_E_NOSYS: io_uring is missing or
 * refused here. On any failure xtc_loop_error() says why.
 */
XTC_API int xtc_loop_init(xtc_loop_t **loop);

/*
 * Runs the loop on this thread until its last proc returns, or it is stopped. XTC_E_INVAL: it is
 * running already, or this thread is running another. XTC_E_IO: the ring failed.
 */
XTC_API int xtc_loop_run(xtc_loop_t *loop);

/* Makes the current or next xtc_loop_run() return after its round. From any thread or handler. */
XTC_API int xtc_loop_stop(xtc_loop_t *loop);

/*
 * Frees the loop, which may be NULL. Procs that are still alive have their I/O cancelled and are
 * discarded without running again. XTC_E_INVAL: it is running.
 */
XTC_API int xtc_loop_fini(xtc_loop_t *loop);

/* This thread's last failure of xtc_loop_init() or xtc_loop_run(), in words; never NULL. */
XTC_API const char *xtc_loop_error(void);

/* Zero means the default. It grows at the end. */
typedef struct xtc_proc_opts {
	size_t size;        /* sizeof(xtc_proc_opts_t), or 0 for these three fields */
	const char *name;   /* its kind, in traces; copied. By default the function's name */
	size_t stack_bytes; /* 256 KiB, committed on use. An overflow is a SIGSEGV */
} xtc_proc_opts_t;

/*
 * Queues fn(arg) on the loop, from any thread. `opts` and `pid` may be NULL. XTC_E_NOMEM: there is
 * no memory or mapping for its stack. XTC_E_RANGE: the stack is under 16 KiB or over 1 GiB.
 * XTC_E_INVAL: `loop` or `fn` is NULL, or `opts` sets a member that this version does not know.
 */
XTC_API int xtc_proc_spawn(xtc_loop_t *loop, void (*fn)(void *), void *arg,
			   const xtc_proc_opts_t *opts, xtc_pid_t *pid);

/* xtc_proc_spawn(), with a default name and a spawn site. `file` must outlast the proc. */
XTC_API int xtc_proc_spawn_at(const char *name, const char *file, unsigned line, xtc_loop_t *loop,
			      void (*fn)(void *), void *arg, const xtc_proc_opts_t *opts,
			      xtc_pid_t *pid);
#define xtc_proc_spawn(loop, fn, ...)                                                              \
	xtc_proc_spawn_at(#fn, __FILE__, __LINE__, loop, fn, __VA_ARGS__)

/* The running proc; all zeros outside one. */
XTC_API xtc_pid_t xtc_self(void);

/* Lets other procs run for so long. XTC_E_INVAL: outside a proc, or a negative time. */
XTC_API int xtc_proc_sleep(int64_t ns);

/* Lets the other runnable procs run first. XTC_E_INVAL: outside a proc. */
XTC_API int xtc_proc_yield(void);

/*
 * Copies a message into a mailbox, from any thread, and never waits. One sender's messages arrive
 * in order. XTC_E_NOTFOUND: the proc has ended.
 */
XTC_API int xtc_send(xtc_pid_t to, const void *data, size_t size);

/*
 * Takes the proc's oldest message, which the caller gives to xtc_free(). `size` may be NULL. A
 * negative timeout waits for ever. XTC_E_AGAIN: none came in time. XTC_E_INVAL: outside a proc.
 */
XTC_API int xtc_recv(void **data, size_t *size, int64_t timeout_ns);

/* Frees a message from xtc_recv(), on any thread. Accepts NULL. */
XTC_API void xtc_free(void *data);

/* As read(2), but only the proc waits. Bytes, or -1 with errno: EPERM outside a proc. */
XTC_API ssize_t xtc_proc_read(int fd, void *buffer, size_t size);

/* As write(2), but only the proc waits. Bytes, or -1 with errno: EPERM outside a proc. */
XTC_API ssize_t xtc_proc_write(int fd, const void *buffer, size_t size);

/* As pread(2), but only the proc waits. Bytes, or -1 with errno: EPERM outside a proc. */
XTC_API ssize_t xtc_proc_pread(int fd, void *buffer, size_t size, int64_t offset);

/* As pwrite(2), but only the proc waits. Bytes, or -1 with errno: EPERM outside a proc. */
XTC_API ssize_t xtc_proc_pwrite(int fd, const void *buffer, size_t size, int64_t offset);

/*
 * As accept(2), but only the proc waits. A close-on-exec descriptor, which is the caller's, or -1
 * with errno: EPERM outside a proc.
 */
XTC_API int xtc_proc_accept(int fd, struct sockaddr *peer, socklen_t *length);

/* As fsync(2), but only the proc waits. 0, or -1 with errno: EPERM outside a proc. */
XTC_API int xtc_proc_fsync(int fd);

#ifdef __cplusplus
}
#endif

#endif
