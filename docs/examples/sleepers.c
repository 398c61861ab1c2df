/*
 * Four procs on libxtc_loop, recorded.
 *
 *	cc sleepers.c -o sleepers $(pkg-config --cflags --libs xtc-tail-loop)
 *	mkdir trace && ./sleepers trace > sleepers.xtcl && xtc-tail analyze trace
 */
#include <stdio.h>

#include <xtc.h>
#include <xtc_proc.h>
#include <xtc_tail.h>

static void sleeper(void *unused)
{
	(void)unused;
	for (int i = 0; i < 3; i++)
		xtc_proc_sleep(2000000);
}

int main(int argc, char **argv)
{
	xtc_loop_t *loop;

	if (argc != 2) {
		fputs("usage: sleepers DIR > FILE\n", stderr);
		return 2;
	}
	xtc_tail_enable(XTC_TAIL_SCHED);
	if (xtc_loop_init(&loop) != XTC_OK) {
		fprintf(stderr, "%s\n", xtc_loop_error());
		return 1;
	}
	int code = XTC_OK;
	for (int i = 0; i < 4 && code == XTC_OK; i++)
		code = xtc_proc_spawn(loop, sleeper, NULL, NULL, NULL);
	if (code == XTC_OK)
		code = xtc_loop_run(loop);
	if (code == XTC_OK)
		code = xtc_tail_dump(1);
	if (code == XTC_OK)
		code = xtc_tail_spill_dial9(argv[1]);
	xtc_loop_fini(loop);
	if (code != XTC_OK)
		fprintf(stderr, "%s\n", xtc_strerror(code));
	return code != XTC_OK;
}
