/* Programs whose stacks and times are known. The environment switches recording on. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <sched.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>
#include <xtc_tail.h>

#include "burn.h"
#include "scenario.h"

#define NOBODY 65534

#define BURNS(name, ms)                                                                            \
	DISTINCT static void name(void)                                                            \
	{                                                                                          \
		burn_ms(ms);                                                                       \
		__asm__ volatile("# " #name);                                                      \
	}

BURNS(seventy, 560)
BURNS(twenty, 160)
BURNS(ten, 80)
BURNS(spins, 150)
BURNS(spins_too, 150)
BURNS(in_child, 200)

DISTINCT static void in_the_kernel(unsigned ms)
{
	static char buffer[1 << 20];
	int fd = open("/dev/zero", O_RDONLY);

	for (uint64_t until_ns = cpu_now_ns() + ms * UINT64_C(1000000); cpu_now_ns() < until_ns;)
		REQUIRE(read(fd, buffer, sizeof(buffer)) > 0);
	close(fd);
}

DISTINCT static void poll_named(const char *name, void (*run)(void))
{
	xtc_tail_task_t task = {0};

	xtc_tail_task_spawn_at(&task, name, NULL, 0);
	xtc_tail_task_wake(&task);
	xtc_tail_task_run(&task);
	run();
	xtc_tail_task_exit(&task, 0);
	xtc_tail_worker_park();
	scenario_sleep_ms(30);
}

static void nothing(void)
{
}

SCENARIO(shares)
{
	seventy();
	twenty();
	ten();
}

SCENARIO(shares_in_system_calls)
{
	in_the_kernel(560);
	twenty();
	ten();
}

SCENARIO(begins_in_the_kernel)
{
	in_the_kernel(200);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static sem_t ready, wanted;

static void *hold_mutex(void *unused)
{
	pthread_setname_np(pthread_self(), "holder");
	scenario_say("holder", (uint64_t)gettid());
	pthread_mutex_lock(&mutex);
	sem_post(&ready);
	while (sem_wait(&wanted) != 0)
		continue;
	scenario_sleep_ms(150);
	pthread_mutex_unlock(&mutex);
	return unused;
}

DISTINCT static void wants_mutex(void)
{
	sem_post(&wanted);
	pthread_mutex_lock(&mutex);
	pthread_mutex_unlock(&mutex);
	NO_TAIL_CALL();
}

/* Its locals hold what earlier calls left, which a search for its frame must not take for one. */
DISTINCT static void sleeps(void)
{
	volatile char stale[4000];
	struct timespec left = {0, 150000000};

	stale[0] = 0;
	REQUIRE(nanosleep(&left, NULL) == stale[0]);
}

DISTINCT static void calls_sleeps(void)
{
	sleeps();
	NO_TAIL_CALL();
}

static void spins_in_system_calls(void)
{
	in_the_kernel(150);
}

DISTINCT static void hangs(void)
{
	sem_post(&ready);
	for (;;)
		pause();
}

static void *hang_in_a_poll(void *unused)
{
	poll_named("warm-up", nothing);
	poll_named("hang", hangs);
	return unused;
}

SCENARIO(stalls)
{
	poll_named("warm-up", nothing);
	scenario_thread(hang_in_a_poll, NULL);
	sem_wait(&ready);
	poll_named("spin", spins);
	poll_named("sleep", calls_sleeps);
	poll_named("system calls", spins_in_system_calls);

	pthread_t holder = scenario_thread(hold_mutex, NULL);
	sem_wait(&ready);
	poll_named("mutex", wants_mutex);
	pthread_join(holder, NULL);
}

static _Atomic bool done;

static void *hog(void *unused)
{
	while (!done)
		continue;
	return unused;
}

SCENARIO(preempted)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	REQUIRE(sched_setaffinity(0, sizeof(one), &one) == 0);
	poll_named("warm-up", nothing);

	pthread_t other = scenario_thread(hog, NULL);
	poll_named("spin", spins);
	done = true;
	pthread_join(other, NULL);
}

DISTINCT static void naps_briefly(void)
{
	REQUIRE(nanosleep(&(struct timespec){0, 1000000}, NULL) == 0);
}

SCENARIO(brief_waits)
{
	xtc_tail_task_t task = {0};
	uint64_t began_ns = scenario_now_ns(), polled_ns = 0;

	xtc_tail_task_spawn(&task, "nap");
	while (scenario_now_ns() - began_ns < 600000000) {
		uint64_t from_ns = scenario_now_ns();

		xtc_tail_task_run(&task);
		naps_briefly();
		xtc_tail_task_yield(&task);
		polled_ns += scenario_now_ns() - from_ns;
	}
	scenario_say("polled_ns", polled_ns);
}

static _Atomic unsigned interruptions;

static void *wait_and_work(void *use_epoll)
{
	int loop = epoll_create1(0);
	struct epoll_event event;

	while (!done) {
		burn_ms(1);
		if ((use_epoll ? epoll_wait(loop, &event, 1, 2)
			       : nanosleep(&(struct timespec){0, 2000000}, NULL)) < 0)
			interruptions++;
	}
	return NULL;
}

SCENARIO(sleepers)
{
	pthread_t threads[] = {scenario_thread(wait_and_work, NULL),
			       scenario_thread(wait_and_work, &ready)};

	spins();
	spins();
	done = true;
	pthread_join(threads[0], NULL);
	pthread_join(threads[1], NULL);
	scenario_say("interruptions", interruptions);
}

static ucontext_t scheduler, fiber;

static void start_fiber(void (*run)(void))
{
	const size_t bytes = 128 << 10, page = (size_t)getpagesize();
	char *stack = mmap(NULL, bytes + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			   -1, 0);

	/* A copy that ran past its top would fault. */
	REQUIRE(stack != MAP_FAILED && mprotect(stack + bytes, page, PROT_NONE) == 0);
	getcontext(&fiber);
	fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
	fiber.uc_link = &scheduler;
	makecontext(&fiber, run, 0);
	swapcontext(&scheduler, &fiber);
}

DISTINCT static void fiber_main(void)
{
	spins();
	NO_TAIL_CALL();
}

BURNS(under_handler, 100)
BURNS(under_generated_code, 100)
BURNS(at_the_bottom, 100)

DISTINCT static void handler(int number)
{
	(void)number;
	under_handler(); /* NOLINT(bugprone-signal-handler,cert-sig30-c,cert-msc54-cpp): it only
			    reads a clock */
	NO_TAIL_CALL();
}

DISTINCT static void calls_generated_code(void)
{
#if defined(__x86_64__)
	/* push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret */
	static const uint8_t code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#else
	/* stp x29, x30, [sp, #-16]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #16; ret */
	static const uint32_t code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif
	char *page = mmap(NULL, sizeof(code), PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(page != MAP_FAILED);
	memcpy(page, code, sizeof(code));
	__builtin___clear_cache(page, page + sizeof(code));
	((void (*)(void (*)(void)))page)(under_generated_code);
	NO_TAIL_CALL();
}

DISTINCT static void recurses(unsigned depth) /* NOLINT(misc-no-recursion) */
{
	if (depth)
		recurses(depth - 1);
	else
		at_the_bottom();
	NO_TAIL_CALL();
}

SCENARIO(odd_stacks)
{
	start_fiber(fiber_main);
	signal(SIGUSR1, handler);
	raise(SIGUSR1);
	calls_generated_code();
	recurses(1000);
	NO_TAIL_CALL();
}

static void call_plugin(void *plugin, const char *name, unsigned ms)
{
	void (*function)(unsigned) = plugin ? (void (*)(unsigned))dlsym(plugin, name) : NULL;

	REQUIRE(function);
	function(ms);
}

/* Returns where its function was. */
static uintptr_t use_plugin(const char *path, const char *name, unsigned ms)
{
	void *plugin = dlopen(path, RTLD_NOW);

	call_plugin(plugin, name, ms);

	uintptr_t address = (uintptr_t)dlsym(plugin, name);
	dlclose(plugin);
	return address;
}

SCENARIO(plugins)
{
	spins();
	scenario_say("address", use_plugin("./libstack_plugin_a.so", "plugin_a", 120));
	scenario_say("swapped_ns", scenario_now_ns());
	scenario_say("address", use_plugin("./libstack_plugin_b.so", "plugin_b", 120));
}

SCENARIO(replaced_plugin)
{
	void *plugin = dlopen("./libstack_plugin_a.so", RTLD_NOW);

	REQUIRE(rename("libstack_plugin_b.so", "libstack_plugin_a.so") == 0);
	call_plugin(plugin, "plugin_a", 300);
	scenario_sleep_ms(30);
}

static void yield_for_ever(void)
{
	for (;;)
		swapcontext(&fiber, &scheduler);
}

static void *unwind_and_exit(void *unused)
{
	void *frames[32];

	for (int i = 0; i < 200; i++)
		backtrace(frames, 32);
	pthread_exit(unused);
}

SCENARIO(hostile)
{
	static jmp_buf back;

	start_fiber(yield_for_ever);
	for (uint64_t until_ns = cpu_now_ns() + 400000000; cpu_now_ns() < until_ns;) {
		for (volatile int i = 0; i < 20000; i++)
			if (!_setjmp(back)) /* NOLINT(cert-err52-cpp) */
				_longjmp(back, 1);
		for (int i = 0; i < 500; i++)
			swapcontext(&scheduler, &fiber);
		use_plugin("./libstack_plugin_a.so", "plugin_a", 0);
		use_plugin("./libstack_plugin_b.so", "plugin_b", 0);
		scenario_on_thread(unwind_and_exit, NULL);
	}
}

SCENARIO(busy_child)
{
	pid_t child = fork();

	if (child == 0) {
		in_child();
		_exit(0);
	}
	scenario_say("tid", (uint64_t)gettid());
	poll_named("spin", spins);
	poll_named("sleep", calls_sleeps);
	scenario_reap(child);
}

static void *spin_late(void *block_signals)
{
	sigset_t all;

	sigfillset(&all);
	if (block_signals)
		pthread_sigmask(SIG_BLOCK, &all, NULL);
	pthread_setname_np(pthread_self(), "latecomer");
	spins_too();
	spins_too();
	if (block_signals)
		spins_too();
	return NULL;
}

SCENARIO(late_thread)
{
	scenario_sleep_ms(30);
	scenario_on_thread(spin_late, NULL);
}

SCENARIO(deaf_thread)
{
	scenario_on_thread(spin_late, &ready);
}

/* The kernel's thread polls for a while each time that it is woken, and then sleeps. */
SCENARIO(kernel_thread)
{
	struct io_uring_params params = {.flags = IORING_SETUP_SQPOLL, .sq_thread_idle = 100};

	poll_named("first", nothing);

	int fd = (int)syscall(SYS_io_uring_setup, 1, &params);
	scenario_say("has_ring", fd >= 0);
	for (int i = 0; fd >= 0 && i < 4; i++) {
		REQUIRE(syscall(SYS_io_uring_enter, fd, 0, 0, IORING_ENTER_SQ_WAKEUP, NULL, 0) ==
			0);
		scenario_sleep_ms(150);
	}
}

static pthread_barrier_t barrier;

static void *spin_in_a_crowd(void *unused)
{
	pthread_barrier_wait(&barrier);
	/* Several ticks, since a CPU timer fires only at one that finds its thread running. */
	burn_ms(40);
	pthread_barrier_wait(&barrier);
	return unused;
}

SCENARIO(crowd)
{
	enum {
		THREADS = 40
	};
	pthread_t threads[THREADS];

	pthread_barrier_init(&barrier, NULL, THREADS + 1);
	for (int i = 0; i < THREADS; i++)
		threads[i] = scenario_thread(spin_in_a_crowd, NULL);
	/* Switching it on again finds every thread before it returns. */
	xtc_tail_enable(xtc_tail_enable(0));
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

static void count_signal(int number)
{
	(void)number;
	interruptions++;
}

SCENARIO(own_signal)
{
	struct sigaction now;

	signal(SIGURG, count_signal);
	xtc_tail_enable(XTC_TAIL_CPU);
	spins();
	REQUIRE(sigaction(SIGURG, NULL, &now) == 0 && now.sa_handler == count_signal);
	scenario_say("interruptions", interruptions);
}

SCENARIO(resets_everything)
{
	struct stat file;

	poll_named("warm-up", nothing);
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	for (int fd = 3; fd < 256; fd++)
		close(fd);
	for (int fd = 3; fd < 64; fd++)
		REQUIRE(open("own", O_RDWR | O_CREAT, 0600) == fd);
	poll_named("spin", spins);
	poll_named("sleep", calls_sleeps);
	for (int fd = 3; fd < 64; fd++)
		REQUIRE(fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && !file.st_size);
}

static void *outlive_main(void *unused)
{
	spins();
	printf("unflushed 1\n");
	return unused;
}

SCENARIO(main_leaves_first)
{
	scenario_thread(outlive_main, NULL);
	pthread_exit(NULL);
}

/* As nginx does. */
static void drop_root_in_child(bool through_libc)
{
	pid_t child = fork();

	if (child == 0) {
		REQUIRE(setgid(NOBODY) == 0);
		REQUIRE((through_libc ? setuid(NOBODY) : syscall(SYS_setuid, NOBODY)) == 0);
		poll_named("warm-up", nothing);
		poll_named("spin", spins);
		poll_named("sleep", calls_sleeps);
		exit(0);
	}
	scenario_reap(child);
}

SCENARIO(child_drops_root)
{
	drop_root_in_child(true);
}

SCENARIO(child_drops_root_unseen)
{
	drop_root_in_child(false);
}

static void say_status(void)
{
	xtc_tail_status_t status = {sizeof(status)};
	struct stat tasks;

	REQUIRE(xtc_tail_status(&status) == XTC_OK && stat("/proc/self/task", &tasks) == 0);
	scenario_say("live", status.sources_live);
	scenario_say("threads", tasks.st_nlink - 2);
}

SCENARIO(switching)
{
	say_status();
	xtc_tail_enable(XTC_TAIL_ALL);
	say_status();
	spins();
	xtc_tail_enable(XTC_TAIL_SCHED);
	say_status();
	spins_too();
}

DISTINCT static void cpp_function(void) __asm__("_ZN5store5Table6lookupEi");
DISTINCT static void rust_function(void) __asm__("_ZN5store5table6rehash17h0123456789abcdefE");
BURNS(cpp_function, 250)
BURNS(rust_function, 250)

SCENARIO(mangled)
{
	cpp_function();
	rust_function();
	NO_TAIL_CALL();
}

SCENARIO(backlog)
{
	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	socklen_t length = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0), client = -1;
	char bytes[16];

	REQUIRE(bind(listener, (void *)&address, length) == 0 && listen(listener, 7) == 0 &&
		getsockname(listener, (void *)&address, &length) == 0);
	for (int i = 0; i < 3; i++)
		REQUIRE(connect(client = socket(AF_INET, SOCK_STREAM, 0), (void *)&address,
				length) == 0);
	spins();
	scenario_sleep_ms(250);
	scenario_say("port", ntohs(address.sin_port));
	scenario_say("listener", (uint64_t)listener);
	scenario_say("client", (uint64_t)client);
	REQUIRE(accept(listener, NULL, NULL) >= 0 && write(client, "hello", 5) == 5);
	REQUIRE(recv(client, bytes, sizeof(bytes), MSG_DONTWAIT) < 0 && errno == EAGAIN);
}
