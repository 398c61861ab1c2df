#include "str.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "trace/mem.h"

#define MAX_FILE_BYTES (4U << 20)

__attribute__((format(printf, 1, 0))) static char *format_list(const char *format, va_list args)
{
	char *text;

	if (vasprintf(&text, format, args) < 0)
		mem_exhausted();
	return text;
}

char *str_format(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	char *text = format_list(format, args);
	va_end(args);
	return text;
}

void str_append(char **string, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	char *more = format_list(format, args);
	va_end(args);
	char *joined = str_format("%s%s", *string ? *string : "", more);
	free(more);
	free(*string);
	*string = joined;
}

char *str_url_encode(const char *text, const char *kept)
{
	char *encoded = mem_zeroed(strlen(text) + 1, 3), *out = encoded;

	for (const unsigned char *at = (const unsigned char *)text; *at; at++)
		if ((*at < 0x80 && isalnum(*at)) || strchr("-._~", *at) || strchr(kept, *at))
			*out++ = (char)*at;
		else
			out += sprintf(out, "%%%02X", *at);
	return encoded;
}

/* How many bytes of white space begin here. A no-break space comes with text from a web page. */
static size_t space_at(const char *at)
{
	return isspace((unsigned char)*at) ? 1 : str_starts(at, "\xc2\xa0") ? 2 : 0;
}

char *str_trim(char *text)
{
	while (space_at(text))
		text += space_at(text);
	char *end = text;
	for (char *at = text; *at;)
		if (space_at(at))
			at += space_at(at);
		else
			end = ++at;
	*end = '\0';
	return text;
}

bool str_starts(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool str_ends(const char *text, const char *suffix)
{
	size_t length = strlen(text), wanted = strlen(suffix);

	return length >= wanted && strcmp(text + length - wanted, suffix) == 0;
}

bool str_has_control(const char *text)
{
	for (; *text; text++)
		if ((unsigned char)*text < ' ' || *text == 0x7f)
			return true;
	return false;
}

/* Settings are ASCII, so each UTF-16 unit beyond it, in a comment for instance, becomes "?". */
static size_t narrow(unsigned char *bytes, size_t size, bool big_endian)
{
	size_t count = 0;

	for (size_t i = 2; i + 1 < size; i += 2) {
		unsigned unit = bytes[i + big_endian] | (unsigned)bytes[i + !big_endian] << 8;
		bytes[count++] = unit < 0x80 ? (unsigned char)unit : '?';
	}
	return count;
}

static bool normalise(char *text, size_t size)
{
	char *out = text;

	if (str_starts(text, "\xff\xfe") || str_starts(text, "\xfe\xff"))
		size = narrow((unsigned char *)text, size, text[0] == '\xfe');
	if (memchr(text, '\0', size))
		return false;
	text[size] = '\0';
	for (const char *at = text; *at; at++)
		if (str_starts(at, "\xef\xbb\xbf")) /* files that were joined have one each */
			at += 2;
		else if (*at != '\r')
			*out++ = *at;
		else if (at[1] != '\n')
			*out++ = '\n';
	*out = '\0';
	return true;
}

char *str_read_file(const char *path)
{
	FILE *file = fopen(path, "re");

	if (!file)
		return NULL;
	char *text = mem_resize(NULL, MAX_FILE_BYTES + 1, 1);
	size_t size = fread(text, 1, MAX_FILE_BYTES, file);
	int error = ferror(file) ? errno : size == MAX_FILE_BYTES ? EFBIG : 0;
	fclose(file);
	text[size] = '\0';
	if (!error && normalise(text, size))
		return mem_resize(text, size + 1, 1);
	free(text);
	errno = error ? error : EILSEQ;
	return NULL;
}

const char *str_read_error(int error)
{
	return error == EILSEQ ? "it is not a text file" : strerror(error);
}
