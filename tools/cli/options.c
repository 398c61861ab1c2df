/* Option parsing and --help, both from a command's table. */
#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli.h"

#define MAX_OPTIONS 64
#define LONG_ONLY 256 /* plus the row: getopt's code for an option without a letter */

/* A command's table with its groups spelled out, and --help as the last row. */
struct flat_options {
	struct cli_option rows[MAX_OPTIONS];
	int count;
};

static void add_rows(struct flat_options *flat, const struct cli_option *row, size_t offset)
{
	for (; row && (row->name || row->group); row++) {
		if (row->group) {
			add_rows(flat, row->group, offset + row->offset);
			continue;
		}
		assert(flat->count < MAX_OPTIONS);
		flat->rows[flat->count] = *row;
		flat->rows[flat->count++].offset += offset;
	}
}

static void flatten(struct flat_options *flat, const struct cli_command *command)
{
	static const struct cli_option help[] = {{"help", 'h', .help = "show this text"}, {0}};

	flat->count = 0;
	add_rows(flat, command->options, 0);
	add_rows(flat, help, 0);
}

static void print_indented(const char *lines, int first_indent, int indent)
{
	for (int pad = first_indent; *lines; pad = indent) {
		int length = (int)strcspn(lines, "\n");
		printf("%*s%.*s\n", pad, "", length, lines);
		lines += length + (lines[length] == '\n');
	}
}

void cli_print_help(const struct cli_command *command)
{
	enum {
		HELP_COLUMN = 28
	};
	struct flat_options flat;

	flatten(&flat, command);
	printf("Usage: xtc-tail %s %s\n\n", command->name, command->usage);
	print_indented(command->description, 0, 0);
	puts("\nOptions:");
	for (int i = 0; i < flat.count; i++) {
		const struct cli_option *row = &flat.rows[i];
		int width = row->letter ? printf("  -%c, ", row->letter) : printf("      ");
		width += printf("--%s %s", row->name, row->metavar ? row->metavar : "");
		print_indented(row->help, width < HELP_COLUMN ? HELP_COLUMN - width : 1,
			       HELP_COLUMN);
	}
	puts("\nExample:");
	print_indented(command->example, 2, 2);
}

static int code_of(const struct flat_options *flat, int row)
{
	return flat->rows[row].letter ? flat->rows[row].letter : LONG_ONLY + row;
}

static const struct cli_option *row_of(const struct flat_options *flat, int code)
{
	for (int i = 0; i < flat->count; i++)
		if (code_of(flat, i) == code)
			return &flat->rows[i];
	return NULL;
}

static int refuse(const struct cli_command *command, const struct flat_options *flat,
		  const char *word)
{
	const struct cli_option *row = row_of(flat, optopt);

	if (row && row->metavar)
		return cli_usage_error(command, "--%s needs a value: %s", row->name, row->metavar);
	if (row)
		return cli_usage_error(command, "--%s takes no value", row->name);
	if (optopt)
		return cli_usage_error(command, "unknown option '-%c'", optopt);
	return cli_usage_error(command, "unknown option '%s'", word);
}

static void store(const struct cli_command *command, const struct cli_option *row, void *values)
{
	void *value = (char *)values + row->offset;

	if (!row->metavar) {
		*(bool *)value = true;
		return;
	}
	const char *expected = row->parse(optarg, value);
	if (expected)
		cli_exit(cli_usage_error(command, "--%s wants %s, not '%s'", row->name, expected,
					 optarg));
}

struct cli_operands cli_parse(const struct cli_command *command, int argc, char **argv,
			      void *values)
{
	struct flat_options flat;
	struct option longs[MAX_OPTIONS + 1] = {0};
	char shorts[2 * MAX_OPTIONS + 2] = {0};
	char *next = stpcpy(shorts, command->wraps_command ? "+" : "");

	flatten(&flat, command);
	for (int i = 0; i < flat.count; i++) {
		const struct cli_option *row = &flat.rows[i];
		longs[i] =
			(struct option){row->name, row->metavar != NULL, NULL, code_of(&flat, i)};
		if (row->letter)
			*next++ = row->letter;
		if (row->letter && row->metavar)
			*next++ = ':';
	}
	opterr = 0;
	for (int code; (code = getopt_long(argc, argv, shorts, longs, NULL)) != -1;) {
		const struct cli_option *row = row_of(&flat, code);
		if (!row)
			cli_exit(refuse(command, &flat, argv[optind - 1]));
		if (code == 'h') {
			cli_print_help(command);
			cli_exit(CLI_OK);
		}
		store(command, row, values);
	}
	return (struct cli_operands){argv + optind, (size_t)(argc - optind)};
}

/* Returns what follows the digits, or NULL. strtoull alone would take signs and spaces. */
static const char *scan_number(const char *text, unsigned long long *value)
{
	char *end;

	if (!isdigit((unsigned char)text[0]))
		return NULL;
	errno = 0;
	*value = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
	return errno ? NULL : end;
}

const char *cli_parse_text(const char *text, void *out)
{
	*(const char **)out = text;
	return *text ? NULL : "a value";
}

const char *cli_parse_count(const char *text, void *out)
{
	unsigned long long value;
	const char *rest = scan_number(text, &value);

	if (!rest || *rest || !value)
		return "a whole number above 0";
	*(uint64_t *)out = value;
	return NULL;
}

const char *cli_parse_optional(const char *text, void *out)
{
	struct cli_optional *number = out;
	const char *rest = scan_number(text, &number->value);

	number->given = true;
	return rest && !*rest ? NULL : "a whole number";
}

const char *cli_parse_bytes(const char *text, void *out)
{
	static const char units[] = "KMGT";
	static const char expected[] = "a size such as 512M or 8G";
	unsigned long long value;
	const char *rest = scan_number(text, &value);

	if (!rest || !value)
		return expected;
	const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
	int shift = unit ? 10 * (int)(unit - units + 1) : 0;
	rest += unit != NULL;
	if (*rest && strcasecmp(rest, "B") != 0 && !(unit && strcasecmp(rest, "iB") == 0))
		return expected;
	if (value > UINT64_MAX >> shift)
		return expected;
	*(uint64_t *)out = value << shift;
	return NULL;
}
