/* Compares the signatures of collective calls, and puts their differences into words. */
#include "coll/signature.h"

#include "util/error.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static bool has_type(const struct signature *signature)
{
    return signature->name == CALL_ALLREDUCE || signature->name == CALL_REDUCE ||
           signature->name == CALL_REDUCE_SCATTER;
}

enum disagreement signature_compare(const struct signature *a, const struct signature *b)
{
    if (a->name != b->name)
        return DIFFERENT_CALL;
    if (a->root != b->root)
        return DIFFERENT_ROOT;
    if (a->type != b->type)
        return DIFFERENT_TYPE;
    if (a->op != b->op)
        return DIFFERENT_OP;
    if (a->count != b->count)
        return has_type(a) ? DIFFERENT_COUNT : DIFFERENT_SIZE;
    return AGREED;
}

#define WORD_AT(words, index) ((index) < COUNT_OF(words) ? (words)[index] : "something unknown")

const char *call_name_text(enum call_name name)
{
    static const char *const names[CALL_NAMES] = {
        [CALL_BARRIER] = "wu_barrier",     [CALL_ALLGATHER] = "wu_allgather",
        [CALL_BROADCAST] = "wu_broadcast", [CALL_MULTICAST_BROADCAST] = "wu_broadcast",
        [CALL_ALLTOALL] = "wu_alltoall",   [CALL_ALLREDUCE] = "wu_allreduce",
        [CALL_REDUCE] = "wu_reduce",       [CALL_REDUCE_SCATTER] = "wu_reduce_scatter",
        [CALL_FENCE] = "wu_fence",         [CALL_GROUP_OPEN] = "wu_group_open",
        [CALL_SPLIT] = "wu_split",
    };

    return WORD_AT(names, (size_t)name);
}

const char *signature_describe(const struct signature *signature, enum disagreement difference,
                               char text[SIGNATURE_TEXT_MAX])
{
    static const char *const types[] = {"WU_INT8",    "WU_UINT8",    "WU_INT16",   "WU_UINT16",
                                        "WU_INT32",   "WU_UINT32",   "WU_INT64",   "WU_UINT64",
                                        "WU_FLOAT16", "WU_BFLOAT16", "WU_FLOAT32", "WU_FLOAT64"};
    static const char *const ops[] = {"WU_SUM",     "WU_PRODUCT", "WU_MIN",    "WU_MAX",
                                      "WU_BIT_AND", "WU_BIT_OR",  "WU_BIT_XOR"};

    switch (difference) {
    case DIFFERENT_CALL:
        snprintf(text, SIGNATURE_TEXT_MAX, "%s%s", call_name_text(signature->name),
                 signature->name == CALL_MULTICAST_BROADCAST ? " by multicast" : "");
        return text;
    case DIFFERENT_TYPE:
        return WORD_AT(types, signature->type);
    case DIFFERENT_OP:
        return WORD_AT(ops, signature->op);
    case DIFFERENT_ROOT:
        snprintf(text, SIGNATURE_TEXT_MAX, "%" PRId32, signature->root);
        return text;
    default:
        snprintf(text, SIGNATURE_TEXT_MAX, "%" PRIu64, signature->count);
        return text;
    }
}

int fail_disagreement(enum disagreement difference, const char *format, ...)
{
    static const char *const subjects[DISAGREEMENTS] = {
        [DIFFERENT_CALL] = "call",    [DIFFERENT_ROOT] = "root",   [DIFFERENT_TYPE] = "type",
        [DIFFERENT_OP] = "operation", [DIFFERENT_COUNT] = "count", [DIFFERENT_SIZE] = "size"};
    char evidence[ERROR_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(evidence, sizeof evidence, format, arguments);
    va_end(arguments);
    return fail(EINVAL,
                "the ranks disagree on the %s: %s. Every rank must make the same collective calls, "
                "with the same sizes, types, operations and roots",
                subjects[difference], evidence);
}
