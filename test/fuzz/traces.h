/*
 * The input of the dial9 and XTCL targets: the files of a directory with NEXT_FILE between them,
 * then a byte that picks the command and a byte for its argument.
 */
#ifndef TEST_FUZZ_TRACES_H
#define TEST_FUZZ_TRACES_H

#define NEXT_FILE "\nNEXT\n"
#define TRAILER_BYTES 2

#endif
