/* print_frames FILE OFFSET...: the inlined frames at each offset, laid out as by addr2line -fi. */
#include <stdio.h>

#include "image/lines.h"

int main(int count, char **arguments)
{
    struct td_image_options options = {0};
    struct td_images images;
    td_images_init(&images, &options);
    struct td_image *image =
        count > 1 ? td_images_add(&images, TD_IMAGE_FILE, arguments[1], NULL) : NULL;
    for (int i = 2; image && i < count; i++) {
        struct td_source_frame frames[16];
        size_t depth =
            td_image_frames(image, strtoull(arguments[i], NULL, 0), frames, td_count_of(frames));
        for (const struct td_source_frame *frame = frames; frame < frames + depth; frame++)
            printf("%s\n%s:%u\n", frame->function ? frame->function : "??",
                   frame->file ? frame->file : "??", frame->line);
    }
    td_images_deinit(&images);
    return !image;
}
