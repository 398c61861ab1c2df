/* The context switch alone, which unlike the loop can run where there is no io_uring. */
#include <fenv.h>
#include <stdint.h>

#include "loop/fiber.h"
#include "unit.h"

static struct fiber home, fiber;
static volatile uint64_t seed = 1;

/* More live values than a callee must preserve, of both kinds, so that every register has one. */
#define EACH(apply)                                                                                \
	apply(2) apply(3) apply(5) apply(7) apply(11) apply(13) apply(17) apply(19) apply(23)      \
		apply(29) apply(31) apply(37)
#define MAKE(n)                                                                                    \
	uint64_t whole_##n = seed * side * (n);                                                    \
	double real_##n = (double)(seed * side * (n));
#define CHECK(n) kept += whole_##n == seed * side * (n) && real_##n == (double)(seed * side * (n));

static int kept_across(void (*cross)(struct fiber *, struct fiber *), struct fiber *from,
		       struct fiber *to, uint64_t side)
{
	int kept = 0;

	EACH(MAKE)
	cross(from, to);
	EACH(CHECK)
	return kept;
}

static int kept_in_fiber, first_rounding, later_rounding;
static uintptr_t frame;

static void in_fiber(void)
{
	fiber_started(&home);
	frame = (uintptr_t)__builtin_frame_address(0);
	first_rounding = fegetround();
	fesetround(FE_UPWARD);
	kept_in_fiber = kept_across(fiber_suspend, &fiber, &home, 101);
	later_rounding = fegetround();
	fiber_leave(&fiber, &home);
}

START_TEST(a_switch_keeps_each_sides_registers_and_rounding)
{
	fesetround(FE_DOWNWARD);
	ck_assert(fiber_create(&fiber, 100000, in_fiber));
	ck_assert_int_eq(kept_across(fiber_resume, &home, &fiber, 103), 12);
	ck_assert_int_eq(fegetround(), FE_DOWNWARD);
	ck_assert_int_eq(kept_across(fiber_resume, &home, &fiber, 107), 12);
	ck_assert_int_eq(kept_in_fiber, 12);
	ck_assert_int_eq(first_rounding, FE_TONEAREST);
	ck_assert_int_eq(later_rounding, FE_UPWARD);
	ck_assert_uint_lt(frame - (uintptr_t)fiber.stack, fiber.stack_bytes);
	ck_assert_uint_eq(frame % 16, 0);
	fiber_destroy(&fiber);
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_test(tests, a_switch_keeps_each_sides_registers_and_rounding);
}
