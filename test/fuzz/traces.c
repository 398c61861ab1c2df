#include "traces.h"

#include <stdio.h>
#include <string.h>

#include "fuzz.h"

#define MAX_FILES 4

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size < TRAILER_BYTES)
		return 0;
	const uint8_t *end = data + size - TRAILER_BYTES;

	fuzz_empty_directory("trace");
	for (int i = 0; data && i < MAX_FILES; i++) {
		const uint8_t *next =
			memmem(data, (size_t)(end - data), NEXT_FILE, strlen(NEXT_FILE));
		char path[32];

		sprintf(path, "trace/%d.d9", i);
		fuzz_write_file(path, data, (size_t)((next ? next : end) - data));
		data = next ? next + strlen(NEXT_FILE) : NULL;
	}
	fuzz_read("trace", end[0], end[1]);
	return 0;
}
