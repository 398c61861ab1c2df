/* What a unit test file provides; main.c runs it. Check forks for every test. */
#ifndef TEST_UNIT_H
#define TEST_UNIT_H

#include <check.h>

void unit_add_tests(TCase *tests);

#endif
