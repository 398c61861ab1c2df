/* recorder_twice LIBRARY...: loads each copy of the recorder, and prints the sources that it got.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <xtc_tail.h>

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		void *library = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
		xtc_tail_status_t status = {sizeof(status)};

		if (!library)
			return 1;
		__typeof__(xtc_tail_enable) *enable = dlsym(library, "xtc_tail_enable");
		__typeof__(xtc_tail_status) *read_status = dlsym(library, "xtc_tail_status");
		enable(XTC_TAIL_CPU);
		read_status(&status);
		printf("%u\n", (unsigned)status.sources_live);
	}
	return 0;
}
