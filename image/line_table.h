/*
 * The rows of a unit's line table. libdw sorts all of a table's rows together, which mixes those of
 * code that the linker dropped, and put at address 0, with those of the real code at low addresses.
 */
#ifndef TD_LINE_TABLE_H
#define TD_LINE_TABLE_H

#include "image/lines_parts.h"
#include "image/routines.h"

/* The bytes of .debug_line, unpacked. The image's lines must be open. */
struct td_cursor td_line_tables(struct td_image *image);

/* Replaces `rows` by the unit's, in order and without overlaps. False if memory ran out. */
bool td_line_table_read(struct td_image *image, struct td_cursor tables, Dwarf_Die *unit,
                        td_rows *rows);

/* Whether DWARF describes code that the linker dropped. Firmware has real code at 0, too. */
bool td_code_was_dropped(struct td_image *image, u64 start, u64 end);

#endif
