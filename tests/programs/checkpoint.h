/* Prints the caller's stack, as the unwind tables give it. */
#ifdef __cplusplus
extern "C"
#endif
    void
    checkpoint(void);

/* A function that keeps its name and its calls, however it is optimised. */
#define APART __attribute__((noipa))
/* After a call, so that it is no tail call. */
#define STAY() __asm__ volatile("")
