/* What the fuzz targets share: libFuzzer's entry points, scratch files, and the command. */
#ifndef TEST_FUZZ_H
#define TEST_FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

/* A failure aborts, so libFuzzer keeps the input. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/* The working directory is a private one. */
uint64_t fuzz_hash_directory(const char *path);
void fuzz_write_file(const char *path, const void *bytes, size_t size);
void fuzz_empty_directory(const char *path);

/*
 * Runs xtc-tail in this process and returns its exit status. It requires a documented status, a
 * message with an error, no control characters on either stream, and JSON where that is asked for.
 */
int fuzz_command(const char *words);

/* Runs one of the commands that read traces. `number` is its time, task or field value. */
void fuzz_read(const char *path, uint8_t command, uint8_t number);

/* A number below `bound`. */
static inline uint32_t fuzz_random(uint64_t *state, uint32_t bound)
{
	*state = *state * 6364136223846793005U + 1442695040888963407U;
	return (uint32_t)(*state >> 32) % bound;
}

/* A value that is near `value`, or near an edge. */
uint64_t fuzz_vary(uint64_t *state, uint64_t value);

/* Returns how many bytes it took; 0 if it does not end in `size`. */
size_t fuzz_take_varint(const uint8_t *data, size_t size, uint64_t *value);

/* Replaces `bytes` at `at` if the result fits, and returns the size. `with` may lie before `at`. */
size_t fuzz_splice(uint8_t *data, size_t size, size_t max_size, size_t at, size_t bytes,
		   const void *with, size_t count);

#endif
