#include "sinks/disassembly.h"

struct td_disassembler {
    void *of_family[TD_FAMILIES]; /* each is NULL until there is such code */
};

td_error *td_disassembler_open(struct td_disassembler **disassembler,
                               const struct td_capture *capture)
{
    if (!*disassembler && !(*disassembler = calloc(1, sizeof(**disassembler))))
        return td_no_memory();
    td_error *error = NULL;
    td_each (unit, &capture->units) {
        enum td_family family = td_traits(unit->protocol)->family;
        void **own = &(*disassembler)->of_family[family];
        if (!error && !*own)
            error = td_family_info(family)->open_disassembler(own);
    }
    return error;
}

void td_disassembler_destroy(struct td_disassembler *disassembler)
{
    for (unsigned family = 0; disassembler && family < TD_FAMILIES; family++)
        if (disassembler->of_family[family])
            td_family_info(family)->destroy_disassembler(disassembler->of_family[family]);
    free(disassembler);
}

void td_instruction_read(struct td_instruction *insn)
{
    size_t readable = td_view_read(insn->view, insn->address, insn->bytes, sizeof(insn->bytes));
    const struct td_instruction_set *set = td_instruction_set(insn->isa);
    size_t size = set->measure ? set->measure(insn->bytes, readable, insn->isa) : set->alignment;
    insn->size = size <= readable ? (u8)size : 0;
}

/* Arm DDI 0487, F1.2: a mask moves up into the condition's lowest bit until it runs out. */
void td_instruction_advance(struct td_instruction *insn)
{
    u8 state = insn->it_state;
    if (insn->isa == TD_ISA_T32 && insn->bytes[1] == 0xbf && (insn->bytes[0] & 15))
        insn->it_state = insn->bytes[0];
    else
        insn->it_state = state & 7 ? (state & 0xe0) | (state << 1 & 0x1f) : 0;
    insn->address += insn->size;
}

/* The text has no character that JSON would escape. */
static void put_text(const struct td_disassembler *self, const struct td_instruction *insn,
                     struct td_buffer *out)
{
    enum td_family family = td_instruction_set(insn->isa)->family;
    if (!insn->size)
        td_put(out, "(unreadable)");
    else if (!self->of_family[family] ||
             !td_family_info(family)->disassemble(self->of_family[family], insn, out))
        for (size_t i = 0; i < insn->size; i++)
            td_printf(out, i ? ",0x%02x" : ".byte 0x%02x", insn->bytes[i]);
}

void td_layout_instruction(const struct td_layout *layout, struct td_disassembler *disassembler,
                           const struct td_instruction *insn, struct td_buffer *out)
{
    bool json = layout->json;
    if ((layout->fields & TD_FIELD_INSNLEN) && json)
        td_json_number(out, "insnlen", insn->size);
    else if (layout->fields & TD_FIELD_INSNLEN)
        td_printf(out, " ilen: %u", insn->size);
    if ((layout->fields & TD_FIELD_INSN) && insn->size) {
        (json ? td_json_text : td_put)(out, json ? "insn" : " insn: ");
        td_put_hex_bytes(out, insn->bytes, insn->size);
        if (json)
            td_json_end_text(out);
    }
    if (layout->fields & TD_FIELD_DISASM) {
        (json ? td_json_text : td_put)(out, json ? "disasm" : "\t\t");
        put_text(disassembler, insn, out);
        if (json)
            td_json_end_text(out);
    }
}
