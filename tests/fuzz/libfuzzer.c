/* Runs a target under libFuzzer, which ignores a flag with two dashes.
 * usage: fuzz --TARGET [FLAG...] [DIRECTORY... | INPUT...] */
#include "fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

static const struct target *target;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    const char *name = *argc > 1 ? (*argv)[1] : "";

    target = target_open(name + strspn(name, "-"));
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    target->run(reader_on(data, size));
    return 0;
}

/* Nearly any change of bytes spoils JSON, and would test only Jansson. This changes one value. */
static size_t mutate_json(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    static const char *const values[] = {
        "null",          "true",   "false",  "0",          "1",          "2",      "-1",     "0.5",
        "1e308",         "1e19",   "-1e308", "2147483646", "2147483648", "1e-308", "\"\"",   "[]",
        "[-1]",          "[1e10]", "{}",     "[null]",     "[[]]",       "[{}]",   "100000", "7",
        "\"\\u001b<%n\""};
    const char *value = values[seed / 4 % COUNT_OF(values)];
    size_t from = seed / 128 % size, length = strlen(value), to;
    int depth = 0;

    while (from < size && !strchr(":[", data[from++]))
        continue;
    for (to = from; to < size && (depth || !strchr(",]}", data[to])); to++)
        depth += (data[to] == '[' || data[to] == '{') - (data[to] == ']' || data[to] == '}');
    if (size - (to - from) + length > capacity)
        return size;
    memmove(data + from + length, data + to, size - to);
    for (size_t i = 0; i < length; i++)
        data[from + i] = (uint8_t)value[i];
    return size - (to - from) + length;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    return size && *data == '{' && seed % 4 ? mutate_json(data, size, capacity, seed)
                                            : LLVMFuzzerMutate(data, size, capacity);
}
