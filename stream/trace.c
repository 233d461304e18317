#include "stream/trace.h"

struct td_clock td_clock_of_frequency(u64 hertz)
{
    const u64 billion = 1000000000;
    u8 shift = 32;
    while ((billion << shift) / hertz > UINT32_MAX)
        shift--;
    return (struct td_clock){
        .valid = true, .shift = shift, .multiplier = (u32)((billion << shift) / hertz)};
}
