"""The public headers, as strict C and C++ compilers see them."""

import re

import pytest
from harness import BUILD, SOURCE, run
from scenarios import Recording
from servers import installed

HEADERS = sorted((SOURCE / "include").glob("*.h"))
STRICT = "-Wall -Wextra -Wshadow -Wconversion -Wundef -pedantic -Werror".split()

PROGRAM = r"""
#ifdef __cplusplus
#include <string.h>
/* As a std::string that a function returns: its text is gone once it is destroyed. */
struct temporary {
    char *text;
    explicit temporary(char *room) : text(strcpy(room, "whole")) {}
    ~temporary() { strcpy(text, "freed"); }
};
static char room[8];
#define TEXT temporary(room).text
#else
#define TEXT "whole"
#endif

static unsigned calls;
static uint64_t mask = UINT64_MAX;

static unsigned next(void)
{
    return ++calls;
}

static void hooks(void)
{
    xtc_tail_span_t span = xtc_tail_span_begin_with("Span", xtc_tail_str("text", TEXT));
    xtc_tail_event("Bare");
    xtc_tail_event("Full", xtc_tail_u64("n", next()), xtc_tail_str("text", TEXT),
               xtc_tail_bool("flag", mask & UINT64_C(0x10000000000)));
    xtc_tail_app(next(), next());
    xtc_tail_span_end(&span);
}

int main(int argc, char **argv)
{
    hooks();
    if (calls != 0)
        return 3;
    xtc_tail_enable(XTC_TAIL_APP);
    hooks();
    return calls != 3 ? 4 : xtc_tail_spill_dial9(argv[argc - 1]);
}
"""


@pytest.mark.parametrize("compiler", [
    "gcc -std=c99", "clang -std=c11", "g++ -xc++ -std=c++11", "clang++ -xc++ -std=c++20"])
def test_macros_evaluate_their_arguments_once_and_keep_them_whole(compiler, tmp_path):
    name, *options = compiler.split()
    source, libraries = tmp_path / "a.c", BUILD / "src"
    source.write_text("".join(f"#include <{header.name}>\n" for header in HEADERS
                              if header.name != "xtc_tail_uring.h") + PROGRAM)
    run(installed(name), *options, *STRICT, "-I", SOURCE / "include", source, "-o", tmp_path / "a",
        "-L", libraries, "-lxtc_tail", f"-Wl,-rpath,{libraries}")
    (tmp_path / "trace").mkdir()
    run(tmp_path / "a", tmp_path / "trace")
    fields = {event["name"]: event["fields"] for event in Recording(tmp_path / "trace").events()}
    assert set(fields["Bare"]) == {"worker_id", "task_id"}
    assert [fields["Full"][key] for key in ("n", "text")] == [1, "whole"]
    assert fields["SpanEnter:xtc::Span"]["text"] == "whole"
    assert fields["Full"]["flag"] is True


@pytest.mark.parametrize("header", HEADERS, ids=lambda path: path.name)
def test_every_function_has_its_own_comment(header):
    text = header.read_text()
    bare = re.findall(r"^(?:.*[^/\n])?\n(?:XTC_API|static inline) [^(]*?(\w*[^_])\(", text, re.M)
    assert "XTC_API" in text or "static inline" in text
    assert bare == []
