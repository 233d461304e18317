/* Prints the caller's stack, as the unwind tables give it. */
#ifdef __cplusplus
extern "C" void checkpoint();
#elif defined(__x86_64__) /* qemu 7.2's signal handlers need their stack realigned */
void checkpoint(void) __attribute__((force_align_arg_pointer));
#else
void checkpoint(void);
#endif

/* A function that keeps its name and its calls, however it is optimised. */
#if __has_attribute(noipa)
#define APART __attribute__((noipa))
#else
#define APART __attribute__((noinline))
#endif
#define UNUSED __attribute__((unused))
/* After a call, so that it is no tail call. */
#define STAY() __asm__ volatile("")
