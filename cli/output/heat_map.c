/* The pairs as a map for the terminal. Each mark has its own character, so colour only helps. */
#include "output/show.h"

#include "common/terminal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Up to SPACED_MAX columns have a space between them. All fit 80 characters. */
enum { SIDE_MAX = 64, BLOCKS_MAX = 40, SPACED_MAX = 33, LABEL_WIDTH = 13 };

#define DIP_SHARE 0.5

/* A block of pairs shows the last of these that it has. */
enum mark { NOTHING, GONE, FINE, DIP, FELL_BACK, BLAMED, FAILED, MARKS };

static const struct {
    char sign;
    enum colour colour;
    const char *meaning;
} marks[] = {[NOTHING] = {' ', COLOUR_NONE, NULL},
             [GONE] = {'-', COLOUR_NONE, "rank lost"},
             [FINE] = {'.', COLOUR_NONE, "fine"},
             [DIP] = {'o', COLOUR_NOTE, "under half the usual rate, but not blamed"},
             [FELL_BACK] = {'f', COLOUR_BAD, "fell back"},
             [BLAMED] = {'#', COLOUR_BAD, "slow"},
             [FAILED] = {'X', COLOUR_BAD, "failed"}};

struct map {
    int block, side; /* ranks in a row or column; how many of those */
    int counts[SIDE_MAX][SIDE_MAX][MARKS];
    bool abridged, shown[MARKS];
};

static enum mark mark_of(const struct pair *pair)
{
    float share = pair->share[BANDWIDTH];

    if (!pair_works(pair))
        return pair->outcome == UNTESTED ? NOTHING : pair->outcome == LOST ? GONE : FAILED;
    if (pair->outcome == SLOW || pair->fallback)
        return pair->outcome == SLOW ? BLAMED : FELL_BACK;
    return share > 0 && share < DIP_SHARE ? DIP : FINE;
}

static enum mark mark_at(const struct map *map, int row, int column)
{
    const int *counts = map->counts[row][column];

    /* Most blocks of a noisy fabric hold a dip, and it would hide the picture. */
    for (enum mark mark = FAILED; mark > NOTHING; mark--)
        if (mark == DIP ? counts[DIP] > counts[FINE] : counts[mark])
            return mark == FINE && counts[GONE] ? GONE : mark;
    return map->abridged && (row != column || map->block > 1) ? FINE : NOTHING;
}

static void print_scale(const struct map *map, int width)
{
    int step = width == 1 ? 10 : map->side <= 10 && map->block == 1 ? 1 : 5;

    printf("%*s", LABEL_WIDTH, "to rank ");
    for (int column = 0; column < map->side; column += step)
        printf("%-*d", column + step < map->side ? step * width : 0, column * map->block);
    putchar('\n');
}

static void print_label(const struct result *result, const struct map *map, int row)
{
    int first = row * map->block, end = first + map->block;
    int last = (end < result->matrix.pairs->ranks ? end : result->matrix.pairs->ranks) - 1;
    char *label = map->block == 1 ? new_text("%2d %s", first, result_host(result, first))
                                  : new_text("%4d-%d", first, last);

    /* Only with one byte for each character do the columns line up. */
    for (char *each = label; *each; each++)
        if (*each & 0x80)
            *each = '?';
    print(COLOUR_NONE, "%-*.*s", LABEL_WIDTH, LABEL_WIDTH - 1, label);
    free(label);
}

static void print_map(const struct result *result, struct map *map, int rail)
{
    const struct pairs *pairs = result->matrix.pairs;
    const char *name = rail_name(&result->matrix, rail);
    int width = map->side <= SPACED_MAX ? 2 : 1;

    memset(map->counts, 0, sizeof map->counts);
    array_each(pair, *pairs)
        if (pair->rail == rail)
            map->counts[pair->from / map->block][pair->to / map->block][mark_of(pair)]++;
    putchar('\n');
    if (*name)
        print(COLOUR_BOLD, "Port %s\n", name);
    print_scale(map, width);
    for (int row = 0; row < map->side; row++) {
        print_label(result, map, row);
        for (int column = 0; column < map->side; column++) {
            enum mark mark = mark_at(map, row, column);
            map->shown[mark] = true;
            print(marks[mark].colour, "%*c", column ? width : 1, marks[mark].sign);
        }
        putchar('\n');
    }
}

void print_heat_maps(const struct result *result)
{
    int ranks = result->matrix.pairs->ranks;

    if (ranks < 2)
        return;
    struct map *map = allocate(1, sizeof *map);
    map->block = ranks <= SIDE_MAX ? 1 : (ranks + BLOCKS_MAX - 1) / BLOCKS_MAX;
    map->side = (ranks + map->block - 1) / map->block;
    map->abridged = result->matrix.abridged;
    for (int rail = 0; rail < result->matrix.pairs->rails; rail++)
        print_map(result, map, rail);
    print(COLOUR_NONE, "Rows send");
    if (map->block > 1)
        print(COLOUR_NONE, "; a mark is the worst of %d by %d ranks", map->block, map->block);
    for (enum mark mark = GONE; mark < MARKS; mark++) {
        if (!map->shown[mark])
            continue;
        print(marks[mark].colour, "   %c", marks[mark].sign);
        print(COLOUR_NONE, " %s", marks[mark].meaning);
    }
    putchar('\n');
    free(map);
}
