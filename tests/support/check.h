/* Assertions for test programs. A failed one says where and why, and exits 1. */
#ifndef TESTS_CHECK_H
#define TESTS_CHECK_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define CHECK(condition) \
    ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, "%s", #condition))
#define EQUAL(actual, expected) \
    check_equal(__FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(expected))
#define AT_MOST(actual, limit) \
    check_at_most(__FILE__, __LINE__, #actual, (double)(actual), (double)(limit))
#define OK(call) EQUAL(call, 0)
#define SAME_TEXT(text, expected) check_text(__FILE__, __LINE__, #text, text, expected, true)
#define CONTAINS(text, part) check_text(__FILE__, __LINE__, #text, text, part, false)

/* Names the turn of a loop, for the report of a failure in it. */
void check_context(const char *format, ...) __attribute__((format(printf, 1, 2)));

_Noreturn void check_failed(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void check_equal(const char *file, int line, const char *what, int64_t actual, int64_t expected);
void check_at_most(const char *file, int line, const char *what, double actual, double limit);
void check_text(const char *file, int line, const char *what, const char *text,
                const char *expected, bool whole);

#endif
