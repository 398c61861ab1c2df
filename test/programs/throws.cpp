/* Spends its time in the C++ runtime's unwinder, and prints how many destructors that ran. */
#include <cstdio>
#include <ctime>
#include <stdexcept>

namespace store
{
static long destroyed;

struct Guard {
	~Guard()
	{
		destroyed++;
	}
};

__attribute__((noinline)) static void descend(int depth)
{
	const Guard guard;

	if (depth == 0)
		throw std::runtime_error("at the bottom");
	descend(depth - 1);
}
} // namespace store

int main()
{
	long caught = 0;

	while (std::clock() < CLOCKS_PER_SEC / 3) {
		try {
			store::descend(9);
		} catch (const std::runtime_error &) {
			caught++;
		}
	}
	std::printf("caught %ld\ndestroyed %ld\n", caught, store::destroyed);
}
