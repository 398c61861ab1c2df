/* Kernel frames, named from /proc/kallsyms. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sample/self.h"
#include "sample/stack.h"
#include "symbols/functions.h"

/* Address space, of which only what is used is committed. */
#define MOST_FUNCTIONS 500000
#define MOST_TEXT_BYTES (16 << 20)
#define MOST_FUNCTION_BYTES (256 << 10)
#define MOST_TRACER_FRAMES 6

static struct kernel {
	FILE *file; /* what it shows is decided when it is opened */
	bool prepared;
	struct functions functions;
} kernel;

void kernel_names_reset(void)
{
	kernel = (struct kernel){0};
}

/* Each line is ADDRESS TYPE NAME, and perhaps a module. */
static void read_names(char *text)
{
	struct functions *functions = &kernel.functions;
	const char *text_end = text + MOST_TEXT_BYTES;
	char line[640], *rest;

	while (functions->count < MOST_FUNCTIONS && text_end - text > (long)sizeof(line) &&
	       fgets_unlocked(line, sizeof(line), kernel.file)) {
		uint64_t start = strtoull(line, &rest, 16);

		/* Padding before each function has a name of its own. */
		if (!start || strlen(rest) < 4 || !strchr("tTwW", rest[1]) ||
		    strncmp(rest + 3, "__pfx_", 6) == 0)
			continue;
		rest[3 + strcspn(rest + 3, "\t\n")] = '\0';
		functions->items[functions->count++] = (struct function){start, text};
		text = stpcpy(text, rest + 3) + 1;
	}
}

static void load(void)
{
	struct functions *functions = &kernel.functions;
	size_t bytes = MOST_FUNCTIONS * sizeof(struct function) + MOST_TEXT_BYTES;
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory != MAP_FAILED) {
		madvise(memory, bytes, MADV_DONTFORK);
		madvise(memory, bytes, MADV_NOHUGEPAGE);
		functions->items = memory;
		read_names((char *)(functions->items + MOST_FUNCTIONS));
		functions_sort(functions);
	}
	/* The list has no sizes, so a function is taken to reach the next, if that is near. */
	for (size_t i = 0; i + 1 < functions->count; i++) {
		uint64_t gap = functions->items[i + 1].start - functions->items[i].start;
		functions->items[i].bytes = gap < MOST_FUNCTION_BYTES ? (uint32_t)gap : 0;
	}
	fclose(kernel.file);
	kernel.file = NULL;
}

void kernel_names_prepare(void)
{
	if (kernel.prepared)
		return;
	kernel.prepared = true;
	kernel.file = fopen("/proc/kallsyms", "re");
	if (kernel.file && !host->own_files)
		load();
}

/* A stack taken at a switch begins in the tracer, which the scheduler called. */
static size_t tracer_frames(const uint64_t *addresses, size_t count)
{
	for (size_t i = 1; i < xt_min(count, MOST_TRACER_FRAMES); i++) {
		const struct function *function =
			functions_find(&kernel.functions, addresses[i] - 1);
		const struct function *callee =
			functions_find(&kernel.functions, addresses[i - 1] - 1);

		if (function && strcmp(function->name, "__schedule") == 0 && callee &&
		    strstr(callee->name, "trace"))
			return i;
	}
	return 0;
}

void unwind_kernel(struct stack *stack, const uint64_t *addresses, size_t count)
{
	const uint64_t first_marker = (uint64_t)-4095; /* perf's, between the parts of a chain */

	while (count && addresses[0] >= first_marker)
		addresses++, count--;
	if (count && kernel.file)
		load();
	for (size_t i = tracer_frames(addresses, count);
	     i < count && stack->depth < XT_MAX_FRAMES / 2; i++) {
		if (addresses[i] >= first_marker || !(addresses[i] >> 63))
			break;

		uint64_t address = addresses[i] - (i > 0);
		struct function *function = functions_find(&kernel.functions, address);
		if (function && !function->user)
			function->user = self_name_function(function->name);
		stack->frames[stack->depth++] = xt_frame(address, function ? function->user : 0);
	}
}
