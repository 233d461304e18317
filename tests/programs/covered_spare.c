/* A unit that never runs. */
#include "covered.h"

int spare(int value)
{
    if (value & 1)
        return clamp(value, 3);
    return magnitude(value);
}
