#include "rank_window.h"

#include <ctype.h>
#include <errno.h>
#include <iconv.h>
#include <jansson.h>
#include <stdio.h>

#define MAX_FILE_BYTES (64U << 20) /* it may be a whole benchmark's results */
#define FORM                                                                                       \
	"Write {\"window\": {\"startNs\": N, \"endNs\": N}} with CLOCK_MONOTONIC times, or "       \
	"startUnixNs and endUnixNs with nanoseconds since 1970."

struct bytes {
	VEC(char) all;
};

/* Returns 0 or an errno. */
static int read_file(const char *path, struct bytes *bytes)
{
	FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");

	if (!file)
		return errno;
	while (!feof(file) && !ferror(file) && bytes->all.count <= MAX_FILE_BYTES) {
		VEC_RESERVE(bytes->all, bytes->all.count + BUFSIZ);
		bytes->all.count += fread(bytes->all.items + bytes->all.count, 1, BUFSIZ, file);
	}
	int error = ferror(file) ? errno : bytes->all.count > MAX_FILE_BYTES ? EFBIG : 0;
	if (file != stdin)
		fclose(file);
	return error;
}

/* PowerShell redirects output as UTF-16. JSON begins with ASCII, so a zero byte gives it away. */
static void convert_utf16(struct bytes *bytes)
{
	char *in = bytes->all.items;
	size_t in_left = bytes->all.count, room = 2 * in_left, out_left = room;

	if (in_left < 2)
		return;
	bool little = !in[1] || memcmp(in, "\xff\xfe", 2) == 0;
	if (!little && in[0] && memcmp(in, "\xfe\xff", 2) != 0)
		return;
	iconv_t converter = iconv_open("UTF-8", little ? "UTF-16LE" : "UTF-16BE");
	if ((intptr_t)converter == -1)
		return;
	char *converted = mem_zeroed(room, 1), *out = converted;
	iconv(converter, &in, &in_left, &out, &out_left);
	iconv_close(converter);
	free(bytes->all.items);
	bytes->all = (__typeof__(bytes->all)){converted, room - out_left, room};
}

static json_t *parse(struct bytes *bytes, json_error_t *error)
{
	convert_utf16(bytes);
	size_t mark =
		bytes->all.count >= 3 && memcmp(bytes->all.items, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
	return json_loadb(bytes->all.items + mark, bytes->all.count - mark, JSON_REJECT_DUPLICATES,
			  error);
}

/* JavaScript and Python write times this large as strings, or with an exponent. */
static bool get_ns(const json_t *value, int64_t *ns)
{
	const char *text = json_string_value(value);
	char *end;

	if (text) {
		errno = 0;
		*ns = strtoll(text, &end, 10);
		return end != text && !end[strspn(end, " ")] && !errno && *ns >= 0;
	}
	if (json_is_real(value) &&
	    !(json_real_value(value) >= 0 && json_real_value(value) < 0x1p63))
		return false;
	*ns = json_is_real(value) ? (int64_t)json_real_value(value) : json_integer_value(value);
	return json_is_number(value) && *ns >= 0;
}

static struct rank_refusal take_window(const json_t *window, struct rank_options *options,
				       struct interner *strings)
{
	static const char *const keys[2][2] = {{"startNs", "endNs"}, {"startUnixNs", "endUnixNs"}};
	const json_t *values[2][2];
	int given[2] = {0, 0};
	int64_t ns[2];

	for (int i = 0; i < 4; i++) {
		const json_t *value = json_object_get(window, keys[i / 2][i % 2]);
		values[i / 2][i % 2] = value;
		given[i / 2] += value && !json_is_null(value);
	}
	if (given[0] && given[1])
		return (struct rank_refusal){
			"mixed-window", "The window mixes monotonic and wall-clock times.", FORM};
	bool wall = given[1];
	for (int i = 0; i < 2; i++)
		if (!get_ns(values[wall][i], &ns[i]))
			return (struct rank_refusal){
				"bad-window",
				intern_format(
					strings,
					values[wall][i]
						? "The window's %s is not a count of nanoseconds."
						: "The window has no %s.",
					keys[wall][i]),
				FORM};
	options->from = (struct trace_time){true, wall, ns[0]};
	options->to = (struct trace_time){true, wall, ns[1]};
	options->absolute = true;
	return (struct rank_refusal){0};
}

struct rank_refusal rank_window_read(const char *path, struct rank_options *options,
				     struct interner *strings)
{
	struct rank_refusal refusal = {"bad-window", .fix = FORM};
	struct bytes bytes = {0};
	json_error_t fault;
	int error = read_file(path, &bytes);
	json_t *root = error ? NULL : parse(&bytes, &fault);
	const json_t *window = json_object_get(root, "window");

	if (error)
		refusal.message =
			intern_format(strings, "Cannot read %s: %s.", path, strerror(error));
	else if (!root)
		refusal.message = intern_format(strings, "%s is not JSON: line %d: %s.", path,
						fault.line, fault.text);
	else if (!json_is_object(window))
		refusal.message = intern_format(strings, "%s has no \"window\" object.", path);
	else
		refusal = take_window(window, options, strings);
	json_decref(root);
	free(bytes.all.items);
	return refusal;
}
