/* This process's own spills. Async-signal-safe. */
#ifndef XT_SPILL_SPILL_H
#define XT_SPILL_SPILL_H

#include "spill/segment.h"

enum xt_spill_flags {
	/* Nothing may follow: close open polls, and do not give way to a spill in progress. */
	XT_SPILL_LAST = 1,
	/* All that the rings hold, whatever the directory has had. */
	XT_SPILL_ALL = 2,
};

/* As xtc_tail_spill_dial9(). `reason` goes in the metadata. */
int xt_spill(const char *dir, const char *reason, unsigned flags);

/* Views this process's arena, making it if need be. xt_self_view_close() must follow success. */
struct xt_self_view {
	struct xt_view view;
	bool was_reading;
};

int xt_self_view_open(struct xt_self_view *self);
void xt_self_view_close(const struct xt_self_view *self);

#endif
