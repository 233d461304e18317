/* x86 instructions as text, by Zydis in AT&T syntax. */
#include "arch/x86/x86.h"

#ifdef HAVE_ZYDIS
#include <Zydis/Zydis.h>

static td_error *open_formatter(void **formatter)
{
    static const struct {
        ZydisFormatterProperty property;
        ZyanUPointer value;
    } settings[] = {
        {ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE},
        {ZYDIS_FORMATTER_PROP_FORCE_RELATIVE_RIPREL, ZYAN_TRUE},
        {ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE, ZYDIS_PADDING_DISABLED},
        {ZYDIS_FORMATTER_PROP_DISP_PADDING, ZYDIS_PADDING_DISABLED},
        {ZYDIS_FORMATTER_PROP_IMM_PADDING, ZYDIS_PADDING_DISABLED},
    };
    if (!(*formatter = malloc(sizeof(ZydisFormatter))))
        return td_no_memory();
    ZydisFormatterInit(*formatter, ZYDIS_FORMATTER_STYLE_ATT);
    for (size_t i = 0; i < td_count_of(settings); i++)
        ZydisFormatterSetProperty(*formatter, settings[i].property, settings[i].value);
    return NULL;
}

static bool disassemble(void *formatter, const struct td_instruction *insn, struct td_buffer *out)
{
    static const struct {
        ZydisMachineMode mode;
        ZydisStackWidth width;
    } modes[] = {
        [TD_ISA_X86_64] = {ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64},
        [TD_ISA_X86_32] = {ZYDIS_MACHINE_MODE_LONG_COMPAT_32, ZYDIS_STACK_WIDTH_32},
        [TD_ISA_X86_16] = {ZYDIS_MACHINE_MODE_LONG_COMPAT_16, ZYDIS_STACK_WIDTH_16},
    };
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, modes[insn->isa].mode, modes[insn->isa].width);
    ZydisDecodedInstruction decoded;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    char text[256];
    if (ZYAN_FAILED(
            ZydisDecoderDecodeFull(&decoder, insn->bytes, insn->size, &decoded, operands)) ||
        ZYAN_FAILED(ZydisFormatterFormatInstruction(formatter, &decoded, operands,
                                                    decoded.operand_count_visible, text,
                                                    sizeof(text), insn->address, NULL)))
        return false;
    td_put(out, text);
    return true;
}
#else
static td_error *open_formatter(void **formatter)
{
    *formatter = NULL;
    return td_fail(TRACEDEC_ERROR_USAGE,
                   "x86 disassembly needs Zydis, and this tracedec was built without it");
}

#define disassemble NULL
#endif

const struct td_family_info td_family_x86 = {"x86", "Intel", open_formatter, free, disassemble};
