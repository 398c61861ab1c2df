/*
 * Interposers for the calls that give up root. A forked server such as nginx makes them before its
 * loop begins, and afterwards it could neither load eBPF nor open its own threads in procfs.
 */
#include "preload/real.h"

#include <unistd.h>

#include "watch/stacks.h"

static void before_change(uid_t to)
{
	if (to != 0 && to != (uid_t)-1 && geteuid() == 0)
		xt_stacks_settle();
}

XT_INTERPOSE(int, setuid, uid_t user)
{
	before_change(user);
	return XT_REAL(setuid, user);
}

XT_INTERPOSE(int, setreuid, uid_t real, uid_t effective)
{
	before_change(effective);
	return XT_REAL(setreuid, real, effective);
}

XT_INTERPOSE(int, setresuid, uid_t real, uid_t effective, uid_t saved)
{
	before_change(effective);
	return XT_REAL(setresuid, real, effective, saved);
}
