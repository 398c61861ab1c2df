/* Programs that believe they have one thread, and that only they send their signals. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "burn.h"
#include "scenario.h"

#define NOBODY 65534

DISTINCT static void afterwards(void)
{
	for (int i = 0; i < 10; i++) {
		poll(NULL, 0, 1);
		burn_ms(15);
	}
	NO_TAIL_CALL();
}

static void hold_only(uint32_t capabilities)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct words[2] = {{capabilities, capabilities, 0}};

	REQUIRE(syscall(SYS_capset, &header, words) == 0);
}

static bool any_thread_has_capabilities(void)
{
	DIR *tasks = opendir("/proc/self/task");
	bool found = false;

	REQUIRE(tasks);
	for (const struct dirent *entry; (entry = readdir(tasks));) {
		struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3,
							  (int)strtol(entry->d_name, NULL, 10)};
		struct __user_cap_data_struct words[2] = {{0}};

		REQUIRE(syscall(SYS_capget, &header, words) == 0);
		found |= words[0].permitted || words[1].permitted;
	}
	closedir(tasks);
	return found;
}

SCENARIO(keeps_capabilities)
{
	REQUIRE(prctl(PR_SET_KEEPCAPS, 1L) == 0 && setresuid(NOBODY, NOBODY, NOBODY) == 0);
	hold_only(1U << CAP_SETGID);
	REQUIRE(setgroups(0, NULL) == 0 && setresgid(NOBODY, NOBODY, NOBODY) == 0);
	hold_only(0);
	for (int i = 0; any_thread_has_capabilities(); i++) {
		REQUIRE(i < 1000);
		scenario_sleep_ms(10);
	}
	afterwards();
}

SCENARIO(checks_that_it_has_none)
{
	hold_only(0);
	REQUIRE(setgid(NOBODY) != 0 && errno == EPERM);
	REQUIRE(seteuid(NOBODY) != 0 && errno == EPERM);
	afterwards();
}

/* As a shell's subshell does for `su`. The middle process has recorded nothing. */
SCENARIO(gives_up_root_in_a_vfork_child)
{
	pid_t child = fork();

	if (child == 0) {
		/* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork):
		 * it is what is tested. */
		if ((child = vfork()) == 0)
			_exit(setuid(NOBODY) != 0 || scenario_count_threads() != 1);
		/* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
		scenario_reap(child);
		_exit(0);
	}
	scenario_reap(child);
	afterwards();
}

SCENARIO(enters_mount_namespace)
{
	REQUIRE(setns(open("/proc/self/ns/mnt", O_RDONLY), CLONE_NEWNS) == 0);
	afterwards();
}

/* Like CLONE_NEWUSER it needs a single thread, but no host forbids it. */
SCENARIO(unshares)
{
	REQUIRE(unshare(CLONE_THREAD) == 0);
	REQUIRE(unshare(-1) != 0 && errno == EINVAL);
	afterwards();
}

SCENARIO(waits_for_any_signal)
{
	sigset_t all, saved;
	int number = 0;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &saved);
	burn_ms(20);
	REQUIRE(sigtimedwait(&all, NULL, &(struct timespec){0, 1000000}) < 0 && errno == EAGAIN);
	burn_ms(15);
	kill(getpid(), SIGWINCH);
	REQUIRE(sigwait(&all, &number) == 0 && number == SIGWINCH);
	kill(getpid(), SIGURG);
	REQUIRE(sigwaitinfo(&all, NULL) == SIGURG);
	sigprocmask(SIG_SETMASK, &saved, NULL);
	afterwards();
}

static void shut_in(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = {sizeof(rules) / sizeof(*rules), rules};

	REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0 &&
		prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &filter) == 0);
	afterwards();
}

SCENARIO(shuts_itself_in)
{
	shut_in();
}

static void *shut_in_while_sampled(void *unused)
{
	burn_ms(150);
	shut_in();
	return unused;
}

SCENARIO(shuts_a_thread_in)
{
	scenario_on_thread(shut_in_while_sampled, NULL);
}

SCENARIO(shuts_itself_in_deep_down)
{
	volatile char filler[2 << 20];

	filler[0] = 0;
	shut_in_while_sampled(NULL);
	REQUIRE(filler[0] == 0);
}
