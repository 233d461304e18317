/* Code that both units of the covered program have a copy of. */
static inline int clamp(int value, int most)
{
    if (value > most)
        return most;
    return value;
}

static inline __attribute__((always_inline)) int magnitude(int value)
{
    if (value < 0)
        value = -value;
    return value;
}

int spare(int value);
