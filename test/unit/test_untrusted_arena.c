/* The segment writer on arenas whose bytes have been damaged. */
#include <stdlib.h>

#include "record/process.h"
#include "spill/segment.h"
#include "unit.h"
#include "xtc_tail.h"

static uint64_t next_random(uint64_t *seed)
{
	*seed = *seed * 6364136223846793005U + 1442695040888963407U;
	return *seed >> 16;
}

static bool count_bytes(void *total, const void *bytes, size_t size)
{
	(void)bytes;
	*(size_t *)total += size;
	return true;
}

static const struct xt_arena *recorded_arena(void)
{
	xtc_tail_task_t tasks[8] = {{0}};

	xtc_tail_configure("memory", "256K");
	xtc_tail_configure("ring", "32K");
	xtc_tail_enable(XTC_TAIL_SCHED | XTC_TAIL_MSG | XTC_TAIL_APP);
	xtc_tail_worker_start("main");
	for (int i = 0; i < 200; i++) {
		xtc_tail_task_t *task = &tasks[i % 8];

		xtc_tail_task_adopt(task, "task", __FILE__, __LINE__);
		xtc_tail_task_run(task);
		xtc_tail_span_t span =
			xtc_tail_span_begin_with("span", xtc_tail_str("key", "some value"));
		xtc_tail_event("event", xtc_tail_str("text", "text"), xtc_tail_f64("x", i));
		xtc_tail_msg_send(tasks, 1, (size_t)i);
		if (i % 50)
			xtc_tail_span_end(&span);
		xtc_tail_worker_park();
	}
	return xt_process_arena_if_any();
}

/* Only words that are in use: most of an arena is zeros that nothing reads. */
static void damage(uint64_t *words, size_t count, uint64_t *seed)
{
	size_t at;

	do
		at = next_random(seed) % (next_random(seed) % 4 ? count : 2600);
	while (!words[at]);
	switch (next_random(seed) % 3) {
	case 0:
		words[at] ^= UINT64_C(1) << next_random(seed) % 64;
		break;
	case 1:
		words[at] = UINT64_MAX >> next_random(seed) % 64;
		break;
	default:
		words[at] = next_random(seed) << next_random(seed) % 17;
	}
}

START_TEST(damage_never_takes_the_writer_outside_the_arena)
{
	const struct xt_arena *arena = recorded_arena();
	size_t bytes = arena->layout.bytes;
	uint64_t *copy = aligned_alloc(XT_CHUNK_BYTES, bytes);
	uint64_t seed = 7;
	int written = 0, refused = 0;

	for (int round = 0; round < 1500; round++) {
		struct xt_view view;
		size_t total = 0;

		memcpy(copy, arena, bytes);
		for (int i = 0; i <= round % 30; i++)
			damage(copy, bytes / sizeof(*copy), &seed);
		if (xt_view_open(&view, copy, bytes, true)) {
			refused++;
			continue;
		}
		struct xt_segment_request request = {.view = &view,
						     .reason = "test",
						     .whole_table = round % 2,
						     .close_polls = true,
						     .sink = count_bytes,
						     .user = &total};
		written += xt_segment_write(&request, NULL) == XTC_OK && total > 0 &&
			   total < 64 * bytes;
	}
	ck_assert_int_eq(written + refused, 1500);
	ck_assert_int_gt(refused, 0);
	ck_assert_int_gt(written, 500);
	free(copy);
}
END_TEST

START_TEST(a_cut_or_foreign_arena_is_refused_with_the_reason)
{
	const struct xt_arena *arena = recorded_arena();
	static struct xt_arena zeros;
	struct xt_view view;

	ck_assert_str_eq(xt_view_open(&view, arena, 100, true), "it is too short to be an arena");
	ck_assert_str_eq(xt_view_open(&view, arena, 100000, true), "its arena is cut short");
	ck_assert_str_eq(xt_view_open(&view, &zeros, sizeof(zeros), true), "it is not an arena");
}
END_TEST

void unit_add_tests(TCase *tests)
{
	tcase_add_test(tests, damage_never_takes_the_writer_outside_the_arena);
	tcase_add_test(tests, a_cut_or_foreign_arena_is_refused_with_the_reason);
}
