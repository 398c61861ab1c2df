#include "binary.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <gelf.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "symbolize.h"
#include "symbols/functions.h"
#include "trace/trace.h"

#define SYSTEM_DEBUG_DIR "/usr/lib/debug"
#define MOST_NESTING 128
#define NAME_BYTES 1024

const bool symbolize_reads_binaries = true;

struct unit_range {
	uint64_t start, end;
	Dwarf_Die unit;
};

struct binary {
	Elf *program, *debug; /* either may be NULL; `debug` only if it is another file */
	Dwarf *dwarf;
	struct functions functions;
	VEC(struct unit_range) ranges; /* by start; clang writes no .debug_aranges */
};

struct search {
	const struct binary_wanted *wanted;
	struct binary *binary;
	const char *link; /* the name in .gnu_debuglink, or NULL */
	GElf_Word link_crc;
	bool mismatched;
};

static uint64_t span_of(Elf *elf)
{
	uint64_t start = UINT64_MAX, end = 0;
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD) {
			start = trace_min(start, segment.p_vaddr);
			end = trace_max(end, segment.p_vaddr + segment.p_memsz);
		}
	return end - start;
}

static bool matches(const struct search *search, Elf *elf)
{
	char build_id[129];
	size_t size = 0;

	elf_build_id(elf, build_id, sizeof(build_id));
	if (*build_id || *search->wanted->build_id)
		return strcmp(build_id, search->wanted->build_id) == 0;
	if (!search->binary->program)
		return span_of(elf) == search->wanted->span_bytes;

	const char *bytes = elf_rawfile(elf, &size);
	return search->link && crc32_z(0, (const Bytef *)bytes, size) == search->link_crc;
}

static void adopt(struct search *search, Elf *elf)
{
	struct binary *binary = search->binary;

	binary->dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL);
	if (binary->program && !binary->dwarf && binary->debug) {
		elf_end(elf);
		return;
	}
	if (binary->program && binary->debug)
		elf_end(binary->debug);
	*(binary->program ? &binary->debug : &binary->program) = elf;
	if (elf == binary->program)
		search->link = dwelf_elf_gnu_debuglink(elf, &search->link_crc);
}

__attribute__((format(printf, 2, 3))) static void try_path(struct search *search,
							   const char *format, ...)
{
	char path[PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	int length = vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);

	int fd = search->binary->dwarf || length >= PATH_MAX ? -1 : open_regular(path);
	if (fd < 0)
		return;
	Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	bool readable = elf && elf_kind(elf) == ELF_K_ELF && elf_cntl(elf, ELF_C_FDREAD) == 0;
	close(fd);
	if (readable && matches(search, elf)) {
		adopt(search, elf);
		return;
	}
	search->mismatched = true;
	elf_end(elf);
}

static void try_directory(struct search *search, int length, const char *dir)
{
	const char *path = search->wanted->path, *id = search->wanted->build_id;
	const char *name = basename(path);
	int parent = (int)(name - path);

	if (strlen(id) > 2 && !id[strspn(id, "0123456789abcdef")]) {
		try_path(search, "%.*s/.build-id/%.2s/%s.debug", length, dir, id, id + 2);
		try_path(search, "%.*s/.build-id/%.2s/%s", length, dir, id, id + 2);
	}
	try_path(search, "%.*s/%s", length, dir, path);
	try_path(search, "%.*s/%s", length, dir, name);
	try_path(search, "%.*s/%s.debug", length, dir, name);
	if (search->link) {
		try_path(search, "%.*s/%.*s%s", length, dir, parent, path, search->link);
		try_path(search, "%.*s/%s", length, dir, search->link);
	}
}

static void find_files(struct search *search)
{
	const char *path = search->wanted->path, *dirs = search->wanted->debug_dirs;
	int parent = (int)(basename(path) - path);

	if (parent)
		try_path(search, "%s", path);
	if (search->link) {
		try_path(search, "%.*s%s", parent, path, search->link);
		try_path(search, "%.*s.debug/%s", parent, path, search->link);
	}
	for (int length; dirs && *dirs; dirs += length + (dirs[length] == ':'))
		if ((length = (int)strcspn(dirs, ":")))
			try_directory(search, length, dirs);
	try_directory(search, INT_MAX, SYSTEM_DEBUG_DIR);
}

static int by_start(const void *left, const void *right)
{
	return ORDER(((const struct unit_range *)left)->start,
		     ((const struct unit_range *)right)->start);
}

static void index_units(struct binary *binary)
{
	Dwarf_Die unit;
	Dwarf_Addr base, start, end;

	for (Dwarf_CU *cu = NULL;
	     dwarf_get_units(binary->dwarf, cu, &cu, NULL, NULL, &unit, NULL) == 0;)
		for (ptrdiff_t at = 0; (at = dwarf_ranges(&unit, at, &base, &start, &end)) > 0;)
			/* The linker leaves what it discarded at 0 or 1. */
			if (start > 1 && start < end)
				*VEC_PUSH(binary->ranges) = (struct unit_range){start, end, unit};
	VEC_SORT(binary->ranges, by_start);
}

struct binary *binary_open(const struct binary_wanted *wanted, const char **why)
{
	struct binary *binary = mem_zeroed(1, sizeof(*binary));
	struct search search = {wanted, binary};

	elf_version(EV_CURRENT);
	find_files(&search);
	if (!binary->program) {
		*why = search.mismatched ? "it is not the build that was recorded"
					 : "it is missing or unreadable";
		free(binary);
		return NULL;
	}
	functions_add(&binary->functions, binary->program);
	if (binary->debug)
		functions_add(&binary->functions, binary->debug);
	if (binary->dwarf)
		index_units(binary);
	return binary;
}

void binary_close(struct binary *binary)
{
	if (!binary)
		return;
	dwarf_end(binary->dwarf);
	elf_end(binary->debug);
	elf_end(binary->program);
	free(binary->functions.items);
	free(binary->ranges.items);
	free(binary);
}

static int range_holds(const void *key, const void *item)
{
	const struct unit_range *range = item;
	uint64_t address = *(const uint64_t *)key;

	return address < range->start ? -1 : address >= range->end;
}

static const char *keep_name(struct interner *strings, const char *name)
{
	char plain[NAME_BYTES];

	name = name ? demangle(name, plain, sizeof(plain)) : NULL;
	/* A versioned name in .symtab is name@@VERSION. */
	return name ? intern_text(strings, name, trace_min(strcspn(name, "@"), NAME_BYTES)) : NULL;
}

static const char *keep_file(struct interner *strings, const char *file)
{
	return file ? intern_text(strings, file, strnlen(file, PATH_MAX)) : NULL;
}

static const char *name_of(Dwarf_Die *die)
{
	Dwarf_Attribute attribute;
	const char *name =
		dwarf_formstring(dwarf_attr_integrate(die, DW_AT_linkage_name, &attribute));

	return name && name[0] == '_' && (name[1] == 'Z' || name[1] == 'R') ? name
									    : dwarf_diename(die);
}

struct walk {
	uint64_t address;
	Dwarf_Files *files;
	struct interner *strings;
	struct source_frames *frames;
};

/* The place where a function was inlined is its caller's line. */
static void enter_inlined(const struct walk *walk, Dwarf_Die *die)
{
	struct source_frame *caller = &walk->frames->items[walk->frames->count - 1];
	Dwarf_Attribute attribute;
	Dwarf_Word file, line = 0;

	if (dwarf_formudata(dwarf_attr(die, DW_AT_call_file, &attribute), &file) == 0)
		caller->file =
			keep_file(walk->strings, dwarf_filesrc(walk->files, file, NULL, NULL));
	dwarf_formudata(dwarf_attr(die, DW_AT_call_line, &attribute), &line);
	caller->line = line;
	walk->frames->items[walk->frames->count++] =
		(struct source_frame){keep_name(walk->strings, name_of(die))};
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by MOST_NESTING */
static bool descend(const struct walk *walk, Dwarf_Die *parent, unsigned depth)
{
	Dwarf_Die die;

	for (int end = depth < MOST_NESTING ? dwarf_child(parent, &die) : 1; !end;
	     end = dwarf_siblingof(&die, &die)) {
		int tag = dwarf_tag(&die);
		bool groups = tag == DW_TAG_namespace || tag == DW_TAG_structure_type ||
			      tag == DW_TAG_class_type || tag == DW_TAG_enumeration_type;

		if (groups && descend(walk, &die, depth + 1))
			return true;
		if (groups || dwarf_haspc(&die, walk->address) <= 0)
			continue;
		if (tag == DW_TAG_subprogram && !walk->frames->items[0].name)
			walk->frames->items[0].name = keep_name(walk->strings, name_of(&die));
		if (tag == DW_TAG_inlined_subroutine && walk->frames->count < MOST_INLINED)
			enter_inlined(walk, &die);
		descend(walk, &die, depth + 1);
		return true;
	}
	return false;
}

void binary_resolve(struct binary *binary, uint64_t address, struct interner *strings,
		    struct source_frames *frames)
{
	const struct function *function = functions_find(&binary->functions, address);
	struct unit_range *range =
		binary->ranges.count ? bsearch(&address, binary->ranges.items, binary->ranges.count,
					       sizeof(*range), range_holds)
				     : NULL;
	struct walk walk = {address, NULL, strings, frames};
	int number = 0;

	frames->count = 1;
	frames->items[0] =
		(struct source_frame){keep_name(strings, function ? function->name : NULL)};
	if (!range)
		return;
	dwarf_getsrcfiles(&range->unit, &walk.files, NULL);
	descend(&walk, &range->unit, 0);

	Dwarf_Line *line = dwarf_getsrc_die(&range->unit, address);
	struct source_frame *innermost = &frames->items[frames->count - 1];
	if (line && dwarf_lineno(line, &number) == 0) {
		innermost->file = keep_file(strings, dwarf_linesrc(line, NULL, NULL));
		innermost->line = (unsigned)number;
	}
}
