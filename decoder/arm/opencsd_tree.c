/* Creates and destroys OpenCSD's decoders, and guards what they have in common. */
#include "decoder/engine.h"

#ifdef HAVE_OPENCSD
#include <errno.h>

#include "base/headroom.h"
#include "decoder/arm/opencsd.h"

/* OpenCSD keeps its trees in one list. */
static pthread_mutex_t trees_lock = PTHREAD_MUTEX_INITIALIZER;

static ocsd_err_t add_decoder(dcd_tree_handle_t tree, const struct td_unit *unit, int flags,
                              FnDefPktDataMon monitor, void *arg)
{
    static const ocsd_core_profile_t profiles[] = {profile_CortexA, profile_CortexR,
                                                   profile_CortexM};
    const struct td_arm_config *arm = &unit->arm;
    ocsd_core_profile_t profile = profiles[arm->profile];
    ocsd_arch_version_t version = arm->profile == TD_PROFILE_M ? ARCH_V8 : ARCH_AA64;
    const u32 id = 0x10;
    ocsd_etmv3_cfg etmv3 = {arm->etmidr, arm->etmcr, arm->etmccer, id, ARCH_V7, profile};
    ocsd_ptm_cfg ptm = {arm->etmidr, arm->etmcr, arm->etmccer, id, ARCH_V7, profile};
    ocsd_etmv4_cfg etmv4 = {arm->idr0,
                            arm->idr1,
                            arm->idr2,
                            arm->idr8,
                            .reg_configr = arm->configr,
                            .reg_traceidr = id,
                            .arch_ver = version,
                            .core_prof = profile};
    ocsd_ete_cfg ete = {arm->idr0,    arm->idr1, arm->idr2, arm->idr8, arm->devarch,
                        arm->configr, id,        version,   profile};
    const struct {
        const char *name;
        const void *config;
        int flags;
    } decoders[] =
        {
            [TD_PROTOCOL_ETMV3] = {OCSD_BUILTIN_DCD_ETMV3, &etmv3, 0},
            [TD_PROTOCOL_PTM] = {OCSD_BUILTIN_DCD_PTM, &ptm, 0},
            [TD_PROTOCOL_ETMV4] = {OCSD_BUILTIN_DCD_ETMV4I, &etmv4, 0},
            [TD_PROTOCOL_ETE] = {OCSD_BUILTIN_DCD_ETE, &ete, ETE_OPFLG_PKTDEC_SRCADDR_N_ATOMS},
        },
      *decoder = &decoders[unit->protocol];
    unsigned char channel;
    ocsd_err_t status = ocsd_dt_create_decoder(tree, decoder->name, flags | decoder->flags,
                                               decoder->config, &channel);
    if (status != OCSD_OK || !monitor)
        return status;
    return ocsd_dt_attach_packet_callback(tree, channel, OCSD_C_API_CB_PKT_MON, (void *)monitor,
                                          arg);
}

ocsd_err_t td_opencsd_create(const struct td_unit *unit, int flags, FnDefPktDataMon monitor,
                             void *arg, dcd_tree_handle_t *tree)
{
    static bool has_silenced_log;
    pthread_mutex_lock(&trees_lock);
    /* Or every decoder copies its errors into one object, with no lock. */
    if (!has_silenced_log)
        ocsd_def_errlog_init(OCSD_ERR_SEV_NONE, 0);
    has_silenced_log = true;
    errno = 0;
    *tree = td_has_headroom() ? ocsd_create_dcd_tree(OCSD_TRC_SRC_SINGLE, 0) : NULL;
    ocsd_err_t status = *tree ? add_decoder(*tree, unit, flags, monitor, arg) : OCSD_ERR_MEM;
    if (errno == ENOMEM)
        status = OCSD_ERR_MEM;
    if (*tree && status != OCSD_OK) {
        ocsd_destroy_dcd_tree(*tree);
        *tree = NULL;
    }
    pthread_mutex_unlock(&trees_lock);
    return status;
}

enum td_opencsd_answer td_opencsd_process(dcd_tree_handle_t tree, ocsd_datapath_op_t op, u64 index,
                                          const u8 *bytes, u32 *size)
{
    u32 given = size ? *size : 0;
    errno = 0; /* It reports a failed allocation as bad data, or not at all. */
    ocsd_datapath_resp_t response =
        ocsd_dt_process_data(tree, op, (ocsd_trc_index_t)index, given, bytes, size);
    if (errno == ENOMEM)
        return TD_OPENCSD_NO_MEMORY;
    return OCSD_DATA_RESP_IS_FATAL(response) || (size && *size < given) ? TD_OPENCSD_REFUSED
                                                                        : TD_OPENCSD_TAKEN;
}

void td_opencsd_destroy(dcd_tree_handle_t tree)
{
    pthread_mutex_lock(&trees_lock);
    if (tree)
        ocsd_destroy_dcd_tree(tree);
    pthread_mutex_unlock(&trees_lock);
}

#endif
