/* An event loop with one slow turn. It knows nothing of xtc-tail. */
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "../programs/burn.h"

static DISTINCT void slow_handler(void)
{
	burn_ms(400);
}

int main(void)
{
	struct epoll_event event = {.events = EPOLLIN};
	int loop = epoll_create1(0);

	if (epoll_ctl(loop, EPOLL_CTL_ADD, eventfd(1, 0), &event) != 0)
		return 1;
	for (int turn = 0; turn < 20; turn++)
		if (epoll_wait(loop, &event, 1, -1) == 1 && turn == 10)
			slow_handler();
	return 0;
}
