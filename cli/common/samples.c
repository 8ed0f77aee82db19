/* A growing list of figures, and its quantiles. */
#include "common/samples.h"

#include <stdlib.h>

void samples_add(struct samples *samples, double value)
{
    *ARRAY_ADD(*samples) = (float)value;
}

void samples_free(struct samples *samples)
{
    free(samples->all);
    *samples = (struct samples){0};
}

/* Quickselect: a verdict on a million pairs is taken many times, and sorting would dominate it. */
double samples_quantile(struct samples *samples, double fraction)
{
    float *all = samples->all;
    long low = 0, high = (long)samples->count - 1, place = (long)(fraction * (double)(high + 1));

    if (high < 0)
        return 0;
    place = place < high ? place : high;
    while (low < high) {
        float pivot = all[place];
        long left = low, right = high;
        while (left <= right) {
            while (all[left] < pivot)
                left++;
            while (all[right] > pivot)
                right--;
            if (left > right)
                break;
            float swapped = all[left];
            all[left++] = all[right];
            all[right--] = swapped;
        }
        low = right < place ? left : low;
        high = place < left ? right : high;
    }
    return all[place];
}
