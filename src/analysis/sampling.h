/* How were the stacks taken, and what was refused? */
#ifndef XT_ANALYSIS_SAMPLING_H
#define XT_ANALYSIS_SAMPLING_H

struct sampling_words {
	char text[160];
};

/*
 * From the values of xtc.sampler, cpu.profile.frequency_hz and xtc.offcpu, any of which may be
 * NULL: "CPU stacks by timer at 99 Hz; blocked workers' stacks from procfs". Safe for a terminal.
 */
struct sampling_words sampling_describe(const char *sampler, const char *hz, const char *off_cpu);

/* What to do about the reason that is noted under xtc.refused.`what`. */
const char *sampling_fix(const char *what, const char *reason);

#endif
