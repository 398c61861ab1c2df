/* SHA-256, as SigV4 wants it of a request's body. */
#ifndef XT_STORE_DIGEST_H
#define XT_STORE_DIGEST_H

#include <stdint.h>

struct digest {
	char hex[65];
};

/* Of a file of that size. A read that fails gives a digest that the store will refuse. */
struct digest digest_of(int fd, uint64_t bytes);

#endif
