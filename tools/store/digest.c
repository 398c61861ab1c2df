#include "digest.h"

#include <nettle/sha2.h>
#include <nettle/version.h>
#include <stdio.h>
#include <unistd.h>

struct digest digest_of(int fd, uint64_t bytes)
{
	struct sha256_ctx state;
	struct digest digest;
	uint8_t chunk[64 << 10];
	ssize_t got;

	sha256_init(&state);
	for (uint64_t at = 0; at < bytes && (got = pread(fd, chunk, sizeof(chunk), (off_t)at)) > 0;
	     at += (size_t)got)
		sha256_update(&state, (size_t)got, chunk);
#if NETTLE_VERSION_MAJOR >= 4
	sha256_digest(&state, chunk);
#else
	sha256_digest(&state, SHA256_DIGEST_SIZE, chunk);
#endif
	for (size_t i = 0; i < SHA256_DIGEST_SIZE; i++)
		sprintf(digest.hex + 2 * i, "%02x", chunk[i]);
	return digest;
}
