/*
 * Times OpenCSD's full decoder with a callback that only counts:
 *
 *     opencsd IMAGE ADDRESS TRCCONFIGR TRCTRACEIDR TRCIDR0 TRCIDR1 TRCIDR2 TRCIDR8 TRACE...
 *
 * Each trace is ETMv4 in frames, and gets a line: its ranges, and the seconds that it took. The
 * image is flat bytes, and lies in memory.
 */
#include <opencsd/c_api/opencsd_c_api.h>

#include "bench/driver.h"

enum {
    FIRST_TRACE = 9
};

static unsigned long ranges;

static ocsd_datapath_resp_t count(const void *context, const ocsd_trc_index_t index,
                                  const uint8_t id, const ocsd_generic_trace_elem *element)
{
    (void)context, (void)index, (void)id;
    ranges += element->elem_type == OCSD_GEN_TRC_ELEM_INSTR_RANGE;
    return OCSD_RESP_CONT;
}

static void need(int condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "opencsd: %s\n", what);
        exit(2);
    }
}

static uint32_t number(const char *text)
{
    return (uint32_t)strtoul(text, NULL, 0);
}

static void decode(dcd_tree_handle_t tree, const char *path)
{
    size_t size;
    uint8_t *trace = load(path, &size);
    uint32_t taken = 0;
    ranges = 0;
    double start = now();
    ocsd_dt_process_data(tree, OCSD_OP_RESET, 0, 0, NULL, NULL);
    ocsd_dt_process_data(tree, OCSD_OP_DATA, 0, (uint32_t)size, trace, &taken);
    ocsd_dt_process_data(tree, OCSD_OP_EOT, 0, 0, NULL, NULL);
    printf("%lu %.6f\n", ranges, now() - start);
    need(ranges && taken == size, "the trace was not decoded to its end");
    free(trace);
}

int main(int argc, char **argv)
{
    need(argc > FIRST_TRACE, "too few arguments; see the top of bench/opencsd.c");
    size_t size;
    uint8_t *image = load(argv[1], &size);
    ocsd_etmv4_cfg config = {.reg_configr = number(argv[3]),
                             .reg_traceidr = number(argv[4]),
                             .reg_idr0 = number(argv[5]),
                             .reg_idr1 = number(argv[6]),
                             .reg_idr2 = number(argv[7]),
                             .reg_idr8 = number(argv[8]),
                             .arch_ver = ARCH_V8,
                             .core_prof = profile_CortexA};
    unsigned char id;
    dcd_tree_handle_t tree =
        ocsd_create_dcd_tree(OCSD_TRC_SRC_FRAME_FORMATTED, OCSD_DFRMTR_FRAME_MEM_ALIGN);
    need(tree &&
             !ocsd_dt_create_decoder(tree, OCSD_BUILTIN_DCD_ETMV4I, OCSD_CREATE_FLG_FULL_DECODER,
                                     &config, &id) &&
             !ocsd_dt_add_buffer_mem_acc(tree, strtoull(argv[2], NULL, 0), OCSD_MEM_SPACE_ANY,
                                         image, (uint32_t)size) &&
             !ocsd_dt_set_gen_elem_outfn(tree, count, NULL),
         "cannot set up the decoder");
    for (int i = FIRST_TRACE; i < argc; i++)
        decode(tree, argv[i]);
    ocsd_destroy_dcd_tree(tree);
    free(image);
    return 0;
}
