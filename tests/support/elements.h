/* A plain reference for reductions: one element at a time, held as its bits. */
#ifndef TESTS_ELEMENTS_H
#define TESTS_ELEMENTS_H

#include <stdbool.h>
#include <wireup/wireup.h>

size_t element_size(enum wu_type type);
bool element_is_float(enum wu_type type);

/* Every pair of a type and an operation that is allowed has a number below PAIRINGS. */
enum { PAIRINGS = 8 * 7 + 4 * 4 };
enum wu_type pairing_type(int pairing);
enum wu_op pairing_op(int pairing);

/* For a float type. The second rounds to nearest even, and gives the one NaN that results have. */
double element_value(enum wu_type type, uint64_t bits);
uint64_t element_from(enum wu_type type, double value);

uint64_t element_combine(enum wu_type type, enum wu_op op, uint64_t a, uint64_t b);

/* `array` need not be aligned. */
uint64_t element_load(enum wu_type type, const void *array, size_t index);
void element_store(enum wu_type type, void *array, size_t index, uint64_t bits);

#endif
