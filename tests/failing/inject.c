/* Chooses the call that fails. */
#include "failing/inject.h"

#include <execinfo.h>

#include "support/case.h"

/* The linker's. A launcher starts each trial anew, and only this program's code stays in place. */
extern const char program_start[] __asm__("__executable_start"), etext[];

static struct inject_record *record;
static struct inject_plan plan;
static int stack_count;
static struct stack {
    uint64_t hash;
    int visits;
} stacks[SITES_MAX];

void inject_start(struct inject_record *shared, struct inject_plan given)
{
    record = shared;
    plan = given;
}

void inject_stop(void)
{
    record = NULL;
}

static struct stack *current_stack(void)
{
    uint64_t hash = 0;
    record->frame_count = backtrace(record->frames, FRAMES_MAX);
    for (int i = 0; i < record->frame_count; i++) {
        uintptr_t frame = (uintptr_t)record->frames[i];
        hash ^= frame >= (uintptr_t)program_start && frame < (uintptr_t)etext ? frame : 0;
        hash = next_random(&hash);
    }
    for (int i = 0; i < stack_count; i++)
        if (stacks[i].hash == hash)
            return &stacks[i];
    CHECK(stack_count < SITES_MAX);
    stacks[stack_count].hash = hash;
    return &stacks[stack_count++];
}

static bool is_new_site(void)
{
    struct stack *stack = current_stack();
    if (stack->visits == plan.visits)
        return false;
    uint64_t site = stack->hash + (uint64_t)stack->visits++;
    for (int i = 0; i < record->site_count; i++)
        if (record->sites[i] == site)
            return false;
    CHECK(record->site_count < SITES_MAX);
    record->sites[record->site_count++] = site;
    return true;
}

bool inject_failure(const char *function, int error, bool interruptible)
{
    if (!record || !(plan.how == INTERRUPT ? interruptible : error) ||
        (plan.only && strcmp(function, plan.only) != 0))
        return false;
    if (*record->function ? plan.how != FOR_GOOD || strcmp(function, record->function) != 0
                          : !is_new_site())
        return false;
    snprintf(record->function, sizeof record->function, "%s", function);
    errno = plan.how == INTERRUPT ? EINTR : error;
    return true;
}
