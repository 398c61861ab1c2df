/* Programs that crash, stall or hang. The tests set the triggers in the environment. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <link.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "scenario.h"
#include "xtc_tail.h"

#define MS UINT64_C(1000000)
#define BAD_ADDRESS 0x1230
/* Kept whole and by name, for the tests to find in stacks. */
#define NAMED static __attribute__((noinline, used))

static volatile unsigned after_call; /* so that a call is not the last thing, and keeps its frame */
static _Thread_local xtc_tail_task_t task;

static void begin_poll(const char *name)
{
	xtc_tail_task_spawn_at(&task, name, NULL, 0);
	xtc_tail_task_run(&task);
}

static void end_poll(void)
{
	xtc_tail_task_exit(&task, 0);
	xtc_tail_worker_park();
}

static void history(unsigned events)
{
	for (unsigned i = 0; i < events; i++)
		xtc_tail_app(1, i);
}

static xtc_tail_status_t status(void)
{
	xtc_tail_status_t now = {.size = sizeof(now)};

	REQUIRE(xtc_tail_status(&now) == XTC_OK);
	return now;
}

static void await_spills(uint64_t count)
{
	for (int waited_ms = 0; status().spills < count; waited_ms += 2) {
		REQUIRE(waited_ms < 30000);
		scenario_sleep_ms(2);
	}
}

/* Tells the test that it may act, and lasts until it closes our input. */
static void await_test(void)
{
	char byte;

	scenario_say("ready", 1);
	while (read(STDIN_FILENO, &byte, 1) != 0)
		continue;
}

/* Crashes. */

NAMED void store_to_bad_address(void)
{
	static volatile uintptr_t address = BAD_ADDRESS;

	*(volatile int *)address = 1; /* NOLINT(performance-no-int-to-ptr) */
	after_call++;
}

NAMED unsigned recurse(const volatile char *outer) /* NOLINT(misc-no-recursion) */
{
	volatile char frame[256] = {*outer};

	return after_call == UINT32_MAX ? 0 : recurse(frame) + frame[1];
}

static void doomed(void)
{
	history(100);
	begin_poll("doomed");
	scenario_say("tid", (uint64_t)gettid());
}

SCENARIO(segv)
{
	doomed();
	store_to_bad_address();
	after_call++;
}

SCENARIO(bus)
{
	volatile char *past_end = mmap(NULL, 1, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);

	doomed();
	after_call += *past_end;
}

SCENARIO(ill)
{
	doomed();
#ifdef __aarch64__
	__asm__ volatile("udf 0");
#else
	__builtin_trap();
#endif
}

/* Not every processor traps a division by zero. */
SCENARIO(fpe)
{
	static volatile unsigned zero;

	doomed();
	after_call /= zero; /* NOLINT(clang-analyzer-core.DivideZero) */
	raise(SIGFPE);
}

SCENARIO(abrt)
{
	doomed();
	abort();
}

static void *overflow_thread(void *unused)
{
	doomed();
	recurse("");
	return unused;
}

SCENARIO(overflow_on_worker)
{
	scenario_on_thread(overflow_thread, NULL);
}

SCENARIO(overflow_on_main)
{
	setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20});
	overflow_thread(NULL);
}

SCENARIO(crash_inside_hook)
{
	doomed();
	xtc_tail_event("Bad", xtc_tail_str("text", (const char *)BAD_ADDRESS));
}

static pthread_barrier_t together;

static void *crash_together(void *unused)
{
	begin_poll("doomed");
	pthread_barrier_wait(&together);
	store_to_bad_address();
	return unused;
}

SCENARIO(four_crash_at_once)
{
	pthread_barrier_init(&together, NULL, 4);
	for (int i = 0; i < 3; i++)
		scenario_thread(crash_together, NULL);
	crash_together(NULL);
}

/* Any read of the arena is now a SIGBUS. */
SCENARIO(fault_during_dump)
{
	char line[512], path[512] = "";
	FILE *maps = fopen("/proc/self/maps", "re");

	doomed();
	while (fgets(line, sizeof(line), maps))
		if (strstr(line, ".arena"))
			sscanf(strchr(line, '/'), "%511s", path);
	REQUIRE(truncate(path, 128 << 10) == 0);
	abort();
}

/* The program's own handlers. */

static char own_stack[12 << 10];

static void report_and_die(int number, siginfo_t *info, void *context)
{
	char here;
	bool on_own = &here >= own_stack && &here < own_stack + sizeof(own_stack);
	bool informed = (uintptr_t)info->si_addr == BAD_ADDRESS && context;
	const char *text = !informed ? "uninformed 1\n" : on_own ? "own_stack 1\n" : "handled 1\n";

	after_call = (unsigned)write(STDOUT_FILENO, text, strlen(text));
	signal(number, SIG_DFL);
	kill(getpid(), number);
}

static void install_own_handler(int flags)
{
	struct sigaction old,
		own = {.sa_sigaction = report_and_die, .sa_flags = SA_SIGINFO | flags};

	REQUIRE(sigaction(SIGSEGV, &own, &old) == 0);
	scenario_say("was_default", old.sa_handler == SIG_DFL);
}

SCENARIO(earlier_handler)
{
	REQUIRE(sigaltstack(&(stack_t){.ss_sp = own_stack, .ss_size = sizeof(own_stack)}, NULL) ==
		0);
	install_own_handler(SA_ONSTACK);
	REQUIRE(xtc_tail_configure("dir", scenario_dir) == XTC_OK);
	segv();
}

SCENARIO(later_handler)
{
	install_own_handler(0);
	scenario_say("displaced", status().signals_displaced);
	fputs(status().last_error_text, stderr);
	segv();
}

static char *guarded;

static void unguard(int number)
{
	stack_t stack;

	(void)number;
	REQUIRE(sigaltstack(NULL, &stack) == 0 && stack.ss_flags == 0);
	mprotect(guarded, 1, PROT_WRITE); /* NOLINT(bugprone-signal-handler, cert-sig30-c) */
}

/* As a garbage collector does. Its handler has the thread's stack, and ours stays in place. */
SCENARIO(faults_on_purpose)
{
	guarded = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	sigaction(SIGSEGV, &(struct sigaction){.sa_handler = unguard}, NULL);
	REQUIRE(xtc_tail_configure("dir", scenario_dir) == XTC_OK);
	for (int i = 0; i < 1000; i++) {
		mprotect(guarded, 1, PROT_NONE);
		errno = EDOM;
		atomic_signal_fence(memory_order_seq_cst);
		*(volatile char *)guarded = 1;
		atomic_signal_fence(memory_order_seq_cst);
		REQUIRE(errno == EDOM);
	}
	scenario_say("limited", status().spills_limited);
	doomed();
	abort();
}

static void unguard_or_die(int number)
{
	if (guarded) {
		unguard(number);
		return;
	}
	signal(number, SIG_DFL);
	raise(number);
}

/* For the preload library. The real fault comes when the others have used up the allowance. */
SCENARIO(real_fault_among_handled_ones)
{
	guarded = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	sigaction(SIGSEGV, &(struct sigaction){.sa_handler = unguard_or_die}, NULL);
	for (int i = 0; i < 10; i++) {
		mprotect(guarded, 1, PROT_NONE);
		*(volatile char *)guarded = 1;
	}
	atomic_signal_fence(memory_order_seq_cst);
	guarded = NULL;
	segv();
}

static void count_signal(int number)
{
	after_call += number != 0;
}

SCENARIO(own_usr1_handler)
{
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count_signal}, NULL);
	REQUIRE(xtc_tail_configure("dir", scenario_dir) == XTC_OK);
	history(10);
	for (int i = 0; i < 100; i++)
		raise(SIGUSR1);
	scenario_say("handled", after_call);
	scenario_say("limited", status().spills_limited);

	struct sigaction now;
	REQUIRE(xtc_tail_configure("spill_on", "none") == XTC_OK);
	REQUIRE(sigaction(SIGUSR1, NULL, &now) == 0 && now.sa_handler == count_signal);
	REQUIRE(sigaction(SIGSEGV, NULL, &now) == 0 && now.sa_handler == SIG_DFL);
}

/* Stalls and spans. */

NAMED void spin_until_spilled(uint64_t count)
{
	while (status().spills < count)
		for (int i = 0; i < 10000000; i++)
			after_call++;
}

NAMED void sleep_until_spilled(uint64_t count)
{
	for (int naps = 0; status().spills < count; naps++) {
		REQUIRE(naps < 100);
		scenario_sleep_ms(300);
	}
	after_call++;
}

static void stall(void (*how)(uint64_t))
{
	history(100);
	begin_poll("slow");
	how(1);
	end_poll();
	xtc_tail_app(2, 777);
	await_spills(2);
}

SCENARIO(spinning_stall)
{
	stall(spin_until_spilled);
}

SCENARIO(blocked_stall)
{
	stall(sleep_until_spilled);
}

SCENARIO(stall_in_child)
{
	pid_t child = fork();

	if (child == 0) {
		blocked_stall();
		_exit(0);
	}
	scenario_reap(child);
}

/* A thread of the recorder's has its name only once it is done with the allocator. */
SCENARIO(counts_started_threads)
{
	glob_t names;
	char name[32];
	unsigned started = 0;

	REQUIRE(xtc_tail_configure("spill_on", "stall") == XTC_OK);
	REQUIRE(glob("/proc/self/task/*/comm", 0, NULL, &names) == 0);
	for (size_t i = 0; i < names.gl_pathc; i++) {
		FILE *file = fopen(names.gl_pathv[i], "re");

		REQUIRE(file && fgets(name, sizeof(name), file));
		started += strncmp(name, "xtc-tail", 8) == 0;
		fclose(file);
	}
	globfree(&names);
	scenario_say("started", started);
}

static int hold_loader_lock(struct dl_phdr_info *info, size_t size, void *user)
{
	(void)info, (void)size, (void)user;
	sleep_until_spilled(1);
	return 1;
}

SCENARIO(stall_holding_the_loader)
{
	begin_poll("slow");
	dl_iterate_phdr(hold_loader_lock, NULL);
}

SCENARIO(idle_is_no_stall)
{
	begin_poll("quick");
	end_poll();
	scenario_sleep_ms(400);
	begin_poll("switched off");
	xtc_tail_disable();
	scenario_sleep_ms(400);
}

SCENARIO(stall_after_stall)
{
	while (status().spills_limited < 3) {
		begin_poll("slow");
		scenario_sleep_ms(40);
		end_poll();
	}
}

/* The watchdog sleeps through a program's crash handler, and so through this poll. */
static void poll_unwatched(int number)
{
	(void)number;
	begin_poll("unwatched");
	scenario_sleep_ms(300);
	xtc_tail_app(1, 1);
	xtc_tail_task_yield(&task);
	xtc_tail_worker_park();
}

SCENARIO(stall_unwatched)
{
	sigaction(SIGABRT, &(struct sigaction){.sa_handler = poll_unwatched}, NULL);
	REQUIRE(xtc_tail_configure("dir", scenario_dir) == XTC_OK);
	raise(SIGABRT);
	await_spills(2);
}

NAMED void lock_twice(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

	pthread_mutex_lock(&lock);
	scenario_say("ready", 1);
	pthread_mutex_lock(&lock);
	after_call++;
}

SCENARIO(deadlock)
{
	history(100);
	begin_poll("stuck");
	lock_twice();
	after_call++;
}

static void span_of(const char *name, unsigned ms)
{
	xtc_tail_span_t span = xtc_tail_span_begin(name);

	scenario_sleep_ms(ms);
	xtc_tail_span_end(&span);
}

SCENARIO(slow_spans)
{
	REQUIRE(xtc_tail_spill_on_span("query", -1) == XTC_E_INVAL);
	REQUIRE(xtc_tail_spill_on_span("query", 20 * MS) == XTC_OK);
	REQUIRE(xtc_tail_spill_on_span("patient", 60000 * MS) == XTC_OK);
	span_of("other", 30);
	span_of("quer", 30);
	span_of("query", 30);
	await_spills(1);

	REQUIRE(xtc_tail_spill_on_span(NULL, 20 * MS) == XTC_OK);
	span_of("patient", 30);
	xtc_tail_span_begin("endless");
	await_spills(2);
	span_of("last", 30);
}

/* Routine spills, and processes to look into. */

SCENARIO(waits)
{
	history(100);
	await_test();
}

/* Goes less than a ring past the last spill, however busy the machine. */
SCENARIO(outgrows_its_ring)
{
	for (unsigned i = 0; i < 20000; i++) {
		xtc_tail_app(1, i);
		if (i % 2000 == 1999)
			await_spills(i / 2000 + 1);
	}
}

SCENARIO(ends_at_once)
{
	history(1);
}

SCENARIO(calls_for_a_spill)
{
	history(2000);
	REQUIRE(xtc_tail_spill_dial9(scenario_dir) == XTC_OK);
}

SCENARIO(serves)
{
	scenario_say("ready", 1);
	for (uint64_t i = 0;; i++) {
		begin_poll("request");
		xtc_tail_app(1, i);
		end_poll();
		scenario_sleep_ms(1);
	}
}

SCENARIO(serves_in_child)
{
	pid_t child = fork();

	if (child == 0)
		serves();
	scenario_reap(child);
}

/* Notes in a file the number of each event once its hook has returned. */
static void *record_flat_out(void *completed)
{
	for (uint64_t i = 1;; i++) {
		begin_poll("request");
		xtc_tail_app(1, i);
		atomic_store((_Atomic uint64_t *)completed, i);
		xtc_tail_task_exit(&task, 0);
		if (i == 1)
			scenario_say("ready", 1);
	}
	return NULL;
}

static void *spill_flat_out(void *unused)
{
	for (;;)
		xtc_tail_spill_dial9("spills");
	return unused;
}

SCENARIO(records_flat_out)
{
	static _Atomic uint64_t completed;

	record_flat_out(&completed);
}

SCENARIO(records_and_spills)
{
	int fd = open("completed", O_RDWR | O_CREAT, 0600);

	REQUIRE(ftruncate(fd, sizeof(uint64_t)) == 0);
	void *completed = mmap(NULL, sizeof(uint64_t), PROT_WRITE, MAP_SHARED, fd, 0);
	scenario_thread(spill_flat_out, NULL);
	record_flat_out(completed);
}
