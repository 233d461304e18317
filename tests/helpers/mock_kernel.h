/* A kernel with trace hardware, for the programs that are linked with mock_kernel.c. */
#ifndef TD_MOCK_KERNEL_H
#define TD_MOCK_KERNEL_H

/* Lets the traced machine run until its script pauses. */
void mock_play(void);

#endif
