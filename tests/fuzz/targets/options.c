/* A command line: the command's name and then a word on each line. Nothing is run. */
#include "fuzz.h"

#include "commands.h"

/* The other ranks of a test get its options from rank 0, and must take what it took. */
static void pass_on(const struct options *options, unsigned groups)
{
    struct options other = {0};

    REQUIRE(options_adopt(&other, groups, options->test_words));
    REQUIRE(other.test.count == options->test.count);
    REQUIRE(other.test.sizes.count == options->test.sizes.count);
    REQUIRE(strcmp(other.test.multicast.group.text, options->test.multicast.group.text) == 0);
    options_free(&other);
}

TARGET(options)
{
    char *text = text_of(input), *words[LINES_MAX + 1];
    /* These look at any file that the input names. Host lists have a target of their own. */
    bool is_safe = !strstr(text, "--host") && !strstr(text, "--rsh");

    split_lines(text, words);
    const struct command *command = command_find(commands, words[0]);
    struct options options = {commands, .command_line = words};
    if (is_safe && command && options_parse(&options, command->options, words + 1))
        pass_on(&options, command->options);
    options_free(&options);
    forget_kept_texts();
    free(text);
}
