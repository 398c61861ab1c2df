/*
 * xtc-tail: result codes and the types that all of its libraries share.
 *
 * In every header, a name that ends in an underscore is not for callers. Later versions may add
 * codes, so treat any negative result as a failure.
 */
#ifndef XTC_H
#define XTC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define XTC_API __attribute__((visibility("default")))

#define XTC_OK 0
#define XTC_E_INVAL (-1)     /* a bad argument, or a call out of place */
#define XTC_E_NOMEM (-2)     /* out of memory */
#define XTC_E_NOSYS (-3)     /* the system lacks or refuses what is needed */
#define XTC_E_RANGE (-4)     /* too long, too large, or past the last */
#define XTC_E_AGAIN (-5)     /* busy or timed out; it may work later */
#define XTC_E_INTERNAL (-6)  /* a fault in the library */
#define XTC_E_RESOURCE (-7)  /* a table is full */
#define XTC_E_NOTFOUND (-11) /* nothing has that name or id */
#define XTC_E_IO (-12)       /* a read or write failed */

/* Names a proc of libxtc_loop, or in an xtc_tail_rec_t a worker and a task. */
typedef struct xtc_pid {
	uint32_t loop_id;
	uint32_t local_id;
	uint64_t gen;
} xtc_pid_t;

/* Static text for a result code, never NULL. Async-signal-safe. */
XTC_API const char *xtc_strerror(int code);

/* CLOCK_MONOTONIC in nanoseconds, the clock of every trace. Async-signal-safe. */
XTC_API int64_t xtc_clock_mono(void);

#ifdef __cplusplus
}
#endif

#endif
