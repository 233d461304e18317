/* Classifies x86 instructions. Zydis finds their length and opcode. */
#include "image/insn/insn.h"

#ifdef HAVE_ZYDIS
#include <Zydis/Decoder.h>
#include <Zydis/Status.h>

static void branches(struct td_insn *insn, u8 type, u8 kind)
{
    insn->type = type;
    insn->kind = kind;
    insn->conditional = kind == TRACEDEC_KIND_JCC;
}

static void one_byte_opcode(struct td_insn *insn, const ZydisDecodedInstruction *decoded)
{
    unsigned extension = decoded->raw.modrm.reg;
    switch (decoded->opcode) {
    case 0x70 ... 0x7f:
    case 0xe0 ... 0xe3:
        branches(insn, TD_INSN_DIRECT, TRACEDEC_KIND_JCC);
        break;
    case 0xe8:
        branches(insn, TD_INSN_DIRECT, TRACEDEC_KIND_CALL);
        insn->pushes = decoded->raw.imm[0].value.s != 0; /* PT skips a call that only reads RIP */
        break;
    case 0xe9:
    case 0xeb:
        branches(insn, TD_INSN_DIRECT, TRACEDEC_KIND_JMP);
        break;
    case 0xc2 ... 0xc3:
    case 0xca ... 0xcb:
        branches(insn, TD_INSN_INDIRECT, TRACEDEC_KIND_RETURN);
        insn->pops = decoded->opcode <= 0xc3;
        break;
    case 0xcc ... 0xcd:
    case 0xf1:
        branches(insn, TD_INSN_INDIRECT, TRACEDEC_KIND_INT);
        break;
    case 0xcf:
        branches(insn, TD_INSN_INDIRECT, TRACEDEC_KIND_IRET);
        break;
    case 0x9a:
        branches(insn, TD_INSN_INDIRECT, TRACEDEC_KIND_CALL);
        break;
    case 0xea:
        branches(insn, TD_INSN_INDIRECT, TRACEDEC_KIND_JMP);
        break;
    case 0xff:
        if (extension >= 2 && extension <= 5)
            branches(insn, TD_INSN_INDIRECT,
                     extension <= 3 ? TRACEDEC_KIND_CALL : TRACEDEC_KIND_JMP);
        insn->pushes = extension == 2;
        break;
    default:
        break;
    }
}

static void two_byte_opcode(struct td_insn *insn, const ZydisDecodedInstruction *decoded)
{
    switch (decoded->opcode) {
    case 0x80 ... 0x8f:
        branches(insn, TD_INSN_DIRECT, TRACEDEC_KIND_JCC);
        break;
    case 0x05:
    case 0x34:
        branches(insn, TD_INSN_INDIRECT, TRACEDEC_KIND_SYSCALL);
        break;
    case 0x07:
    case 0x35:
        branches(insn, TD_INSN_INDIRECT, TRACEDEC_KIND_SYSRET);
        break;
    case 0x0b:
    case 0xb9:
    case 0xff:
        insn->type = TD_INSN_UNDEFINED;
        break;
    default:
        if (decoded->mnemonic == ZYDIS_MNEMONIC_VMLAUNCH ||
            decoded->mnemonic == ZYDIS_MNEMONIC_VMRESUME)
            branches(insn, TD_INSN_INDIRECT, TRACEDEC_KIND_VMENTRY);
        else if (decoded->mnemonic == ZYDIS_MNEMONIC_UIRET)
            branches(insn, TD_INSN_INDIRECT, TRACEDEC_KIND_IRET);
    }
}

struct td_insn td_x86_insn(const u8 *bytes, size_t size, u64 address, unsigned mode)
{
    u8 isa = mode & TD_MODE_ISA;
    ZydisDecoder decoder;
    ZydisDecodedInstruction decoded;
    if (isa == TD_ISA_X86_64)
        ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    else if (isa == TD_ISA_X86_32)
        ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_COMPAT_32, ZYDIS_STACK_WIDTH_32);
    else
        ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_COMPAT_16, ZYDIS_STACK_WIDTH_16);
    ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
    ZyanStatus status = size ? ZydisDecoderDecodeInstruction(&decoder, NULL, bytes, size, &decoded)
                             : ZYDIS_STATUS_NO_MORE_DATA;
    if (!ZYAN_SUCCESS(status))
        return (struct td_insn){.type = status == ZYDIS_STATUS_NO_MORE_DATA ? TD_INSN_UNREADABLE
                                                                            : TD_INSN_UNKNOWN};

    struct td_insn insn = {.type = TD_INSN_PLAIN, .size = decoded.length, .target_isa = isa};
    if (decoded.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY)
        return insn;
    if (decoded.opcode_map == ZYDIS_OPCODE_MAP_DEFAULT)
        one_byte_opcode(&insn, &decoded);
    else if (decoded.opcode_map == ZYDIS_OPCODE_MAP_0F)
        two_byte_opcode(&insn, &decoded);
    if (insn.type == TD_INSN_DIRECT) {
        insn.target = address + insn.size + (u64)decoded.raw.imm[0].value.s;
        if (isa != TD_ISA_X86_64)
            insn.target = (u32)insn.target;
    }
    return insn;
}
#else
/* td_engine_choose() refuses x86 trace in such a build. */
struct td_insn td_x86_insn(const u8 *bytes, size_t size, u64 address, unsigned mode)
{
    (void)bytes, (void)size, (void)address, (void)mode;
    return (struct td_insn){.type = TD_INSN_UNKNOWN};
}
#endif
