/* sandbox kill|ERRNO CALL[,CALL]... COMMAND...: runs a command under a seccomp filter. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct {
	const char *name;
	unsigned number;
} calls[] = {
	{"perf_event_open", SYS_perf_event_open},
	{"bpf", SYS_bpf},
	{"process_vm_readv", SYS_process_vm_readv},
	{"timer_create", SYS_timer_create},
	{"close_range", SYS_close_range},
	{"clone", SYS_clone},
	{"clone3", SYS_clone3},
	{"sched_setaffinity", SYS_sched_setaffinity},
	{"getcpu", SYS_getcpu},
	{"prctl", SYS_prctl},
};

#define CALLS (sizeof(calls) / sizeof(*calls))

int main(int argc, char **argv)
{
	struct sock_filter code[2 * CALLS + 2] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
	struct sock_fprog program = {1, code};

	if (argc < 4)
		return 2;

	unsigned action = strcmp(argv[1], "kill") == 0
				  ? SECCOMP_RET_KILL_PROCESS
				  : SECCOMP_RET_ERRNO | (unsigned)strtoul(argv[1], NULL, 10);
	for (size_t i = 0; i < CALLS; i++)
		if (strstr(argv[2], calls[i].name)) {
			code[program.len++] = (struct sock_filter)BPF_JUMP(
				BPF_JMP | BPF_JEQ | BPF_K, calls[i].number, 0, 1);
			code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, action);
		}
	code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0)
		execvp(argv[3], argv + 3);
	perror("sandbox");
	return 2;
}
