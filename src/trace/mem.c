#include "mem.h"

#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_BYTES (4U << 20)

static _Thread_local jmp_buf *innermost;

bool mem_guard(void (*work)(void *), void *argument)
{
	jmp_buf here, *outer = innermost;

	if (setjmp(here)) {
		innermost = outer;
		return false;
	}
	innermost = &here;
	work(argument);
	innermost = outer;
	return true;
}

void mem_exhausted(void)
{
	if (innermost)
		longjmp(*innermost, 1);
	fputs("xtc-tail: out of memory\n", stderr);
	exit(2);
}

void *mem_zeroed(size_t count, size_t each)
{
	void *block = calloc(count ? count : 1, each);

	if (!block)
		mem_exhausted();
	return block;
}

void *mem_resize(void *block, size_t count, size_t each)
{
	char *resized = reallocarray(block, count ? count : 1, each);

	if (!resized)
		mem_exhausted();
	/* Faults on small pages would otherwise be a quarter of the time to read a trace. */
	if (count * each >= HUGE_BYTES) {
		size_t lead = (uintptr_t)resized % (size_t)sysconf(_SC_PAGESIZE);
		madvise(resized - lead, count * each + lead, MADV_HUGEPAGE);
	}
	return resized;
}

void *mem_grow(void *items, size_t *capacity, size_t wanted, size_t each)
{
	size_t count = *capacity ? 2 * *capacity : 4;

	count = count < wanted ? wanted : count;
	items = mem_resize(items, count, each);
	*capacity = count;
	return items;
}

void *mem_extend(void *items, size_t *count, size_t *capacity, size_t wanted, size_t each)
{
	if (!items || wanted > *capacity)
		items = mem_grow(items, capacity, wanted, each);
	memset((char *)items + *count * each, 0, (wanted - *count) * each);
	*count = wanted;
	return items;
}
