/* xtc-tail: result codes and the types that all of its libraries share. */
#ifndef XTC_H
#define XTC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define XTC_API __attribute__((visibility("default")))

#define XTC_OK 0
#define XTC_E_INVAL (-1)
#define XTC_E_NOMEM (-2)
#define XTC_E_NOSYS (-3)
#define XTC_E_RANGE (-4)
#define XTC_E_AGAIN (-5)
#define XTC_E_INTERNAL (-6)
#define XTC_E_RESOURCE (-7)
#define XTC_E_NOTFOUND (-11)
#define XTC_E_IO (-12)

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
