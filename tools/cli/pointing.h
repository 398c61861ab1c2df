/* For the commands that are pointed at a process, an arena file or a core dump. */
#ifndef XT_CLI_POINTING_H
#define XT_CLI_POINTING_H

#include "cli.h"
#include "target.h"

struct pointing {
	struct cli_optional memory_fd;
};

extern const struct cli_option pointing_options[];

/* Both are false after an error message. target_close() must follow success. */
bool pointing_open(const struct pointing *pointing, const char *operand, struct target *target);

/* Also copies the arena, and warns of what the copy lacks. */
bool pointing_copy(const struct pointing *pointing, const char *operand, struct target *target);

#endif
