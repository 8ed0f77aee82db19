/* Runs a target on each input of its corpus, with any compiler. usage: fuzz TARGET CORPUS */
#include "fuzz.h"

#include <stdio.h>

/* Undoes %XX in place, and returns the size. */
static size_t decode(char *line)
{
    size_t size = 0;

    for (const char *at = line; *at && *at != '\n'; at++) {
        if (*at == '%') {
            REQUIRE(strspn(at + 1, "0123456789ABCDEF") >= 2);
            line[size++] = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        } else {
            line[size++] = *at;
        }
    }
    return size;
}

int main(int argc, char **argv)
{
    FILE *corpus = argc == 3 ? fopen(argv[2], "r") : NULL;
    size_t capacity = 0;
    char *line = NULL;
    int count = 0;

    if (!corpus) {
        fprintf(stderr, "usage: fuzz TARGET CORPUS, where CORPUS is a file of tests/fuzz/corpus\n");
        return 2;
    }
    const struct target *target = target_open(argv[1]);
    for (int number = 1; getline(&line, &capacity, corpus) > 0; number++) {
        if (*line == '#')
            continue;
        size_t size = decode(line);
        uint8_t *input = copy_of(reader_on(line, size));
        fprintf(stderr, "%s:%d\n", argv[2], number);
        target->run(reader_on(input, size));
        free(input);
        count++;
    }
    free(line);
    fclose(corpus);
    REQUIRE(count > 0);
    return 0;
}
