/* Finds the file behind an image, and refuses one that is not the code that ran. */
#ifndef TD_SEARCH_H
#define TD_SEARCH_H

#include "image/image.h"

/* Fills in the image's path, extents and list of files tried. False if memory ran out. */
bool td_image_search(struct td_image *image);

#endif
