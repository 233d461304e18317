// Throws through destructors and through recursion, a rethrow, and a throw inside a destructor.
#include "checkpoint.h"

struct Guard {
    APART ~Guard()
    {
        checkpoint();
        STAY();
    }
};

APART static void fail(int depth)
{
    if (depth == 0)
        throw depth;
    fail(depth - 1);
    STAY();
}

APART static void guarded(int depth)
{
    Guard guard;
    if (depth == 0)
        throw depth;
    guarded(depth - 1);
}

APART static void pass_on(int depth)
{
    try {
        depth > 0 ? pass_on(depth - 1) : fail(0);
    } catch (int) {
        checkpoint();
        throw;
    }
}

struct Catcher {
    APART ~Catcher()
    {
        try {
            fail(1);
        } catch (int) {
            checkpoint();
        }
    }
};

APART static void nested(int depth)
{
    Catcher catcher;
    fail(depth);
}

int main()
{
    checkpoint();
    void (*functions[])(int) = {fail, guarded, pass_on, nested};
    for (auto function : functions) {
        try {
            function(2);
        } catch (int) {
            checkpoint();
        }
    }
}
