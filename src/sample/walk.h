/* Private to the unwinder: a stack being walked. */
#ifndef XT_SAMPLE_WALK_H
#define XT_SAMPLE_WALK_H

#include "sample/modules.h"
#include "sample/stack.h"

struct walk {
	struct registers registers;
	bool exact; /* `pc` is where the frame was interrupted, not a return address */
	struct snapshot memory;
	bool live;
};

enum step {
	STEP_TAKEN,
	STEP_OUTERMOST,
	STEP_FAILED,
	STEP_NO_RULES,
	STEP_NEEDS_FP,
};

static inline bool walk_knows(const struct walk *walk, unsigned number)
{
	return number < REGISTERS && walk->registers.known >> number & 1;
}

static inline void registers_set(struct registers *registers, unsigned number, uint64_t value)
{
	registers->values[number] = value;
	registers->known |= UINT64_C(1) << number;
}

/* One word of the stack. */
bool walk_read(struct walk *walk, uint64_t address, uint64_t *word);

/* Moves to the caller by the module's .eh_frame. */
enum step walk_by_rules(struct walk *walk, struct module *module, uint64_t address);

/* Whether the instruction before an address is a call. `target` is 0 unless it is a direct one. */
bool follows_call(uint64_t address, uint64_t *target);

/* Finds the frame pointer of a function that keeps one, where the sampler could not supply it. */
bool walk_recover_fp(struct walk *walk, const struct module *module, uint64_t address);

#endif
