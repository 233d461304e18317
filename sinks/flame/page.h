/* The fixed parts of a flame graph's SVG, and the measures that they share with its frames. */
#ifndef TD_FLAME_PAGE_H
#define TD_FLAME_PAGE_H

/* In pixels. */
#define TD_FLAME_MARGIN 10
#define TD_FLAME_SPAN 1180
#define TD_FLAME_LETTER 7.3
#define TD_FLAME_TICK 3 /* the width of a gap that has no weight */

/* The style, the legend and the controls. */
extern const char td_flame_head[];
/* Zoom and search. It reads names from attributes, and writes them only as text. */
extern const char td_flame_script[];

#endif
