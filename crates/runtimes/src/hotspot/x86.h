// SPDX-License-Identifier: MIT OR Apache-2.0
// Decodes an x86-64 instruction as far as ahead.h needs: its length, and its effect on the stack.
//
//     prefixes   REX, VEX or EVEX   opcode   ModRM   SIB   displacement   immediate
//
// Each part has its own function, so that the verifier does not multiply their paths.
#pragma once
#include "state.h"

// The registers that matter here, by their DWARF numbers.
enum { X86_RDX = 1, X86_RCX = 2, X86_RBX = 3, X86_RBP = 6, X86_RSP = 7 };
enum { X86_REX_B = 1, X86_REX_X = 2, X86_REX_R = 4, X86_REX_W = 8 };

// The DWARF number of the register that three bits and a bit of REX encode.
INLINE u8 hotspot_x86_number(u32 bits, u32 is_high) {
    return is_high ? 8 + bits % 8 : 0x45673120 >> bits % 8 * 4 & 7;
}

INLINE u8 hotspot_x86_peek(struct hotspot_state *s, int ahead) {
    return s->code[(u32)(HOTSPOT_LOOK_BACK + s->next.length + ahead) % HOTSPOT_CODE_BYTES];
}

INLINE u8 hotspot_x86_byte(struct hotspot_state *s) {
    s->next.length++;
    return hotspot_x86_peek(s, -1);
}

// Takes a signed number of `size` bytes into `amount`.
OUTLINED int hotspot_x86_number_of(struct walker *w, u64 size) {
    if (CANNOT_RUN(w) || !size)
        return 0;
    struct hotspot_state *s = HS_STATE;
    u32 value = 0;
    for (int i = 0; i < 4; i++)
        value |= (u32)hotspot_x86_peek(s, i) << 8 * i;
    s->next.amount = size == 1 ? (signed char)value : (s32)value;
    s->next.length += size;
    return 0;
}

OUTLINED int hotspot_x86_prefix(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    u8 byte = hotspot_x86_peek(HS_STATE, 0);
    if (byte < 0x64 ? (byte & 0xe7) != 0x26 : byte > 0x67 && byte != 0xf0 && byte >> 1 != 0xf2 >> 1)
        return 0;
    HS_STATE->next.is_16_bit |= byte == 0x66;
    HS_STATE->next.length++;
    return 1;
}

// Maps are numbered as VEX does: 0 for one byte, then 0F, 0F 38 and 0F 3A.
OUTLINED int hotspot_x86_opcode(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    struct hotspot_instruction *i = &s->next;
    if (hotspot_x86_peek(s, 0) >> 4 == 4)
        i->rex = hotspot_x86_byte(s);
    u8 first = hotspot_x86_peek(s, 0), second = hotspot_x86_peek(s, 1);
    if (first == 0xc4 || first == 0x62) {
        i->map = second & 7;
        i->rex = ~second >> 5 & 7;
        i->length += first == 0x62 ? 4 : 3;
    } else if (first == 0xc5) {
        i->map = 1;
        i->length += 2;
    } else if (first == 0x0f) {
        i->map = second == 0x38 ? 2 : second == 0x3a ? 3 : 1;
        i->length += i->map == 1 ? 1 : 2;
    }
    i->opcode = hotspot_x86_byte(s);
    return 0;
}

#define HS_AMONG(first, last) ((u8)(opcode - (first)) <= (last) - (first))

OUTLINED int hotspot_x86_has_modrm(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    u8 map = HS_STATE->next.map, opcode = HS_STATE->next.opcode;
    if (map)
        return map > 1 || !(HS_AMONG(0x05, 0x0b) || HS_AMONG(0x30, 0x37) || opcode == 0x77 ||
                            HS_AMONG(0x80, 0x8f) || HS_AMONG(0xa0, 0xa2) || HS_AMONG(0xc8, 0xcf));
    return opcode < 0x40
               ? opcode % 8 < 4
               : opcode == 0x63 || opcode == 0x69 || opcode == 0x6b || HS_AMONG(0x80, 0x8f) ||
                     HS_AMONG(0xc0, 0xc1) || HS_AMONG(0xc6, 0xc7) || HS_AMONG(0xd0, 0xdf) ||
                     HS_AMONG(0xf6, 0xf7) || opcode >= 0xfe;
}

// Sets `base` if the operand is in memory, and leaves its displacement in `amount`.
OUTLINED int hotspot_x86_operand(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    struct hotspot_instruction *i = &s->next;
    i->modrm = hotspot_x86_byte(s);
    u8 mode = i->modrm >> 6, base = i->modrm;
    if (mode == 3)
        return 0;
    if (base % 8 == 4) {
        base = hotspot_x86_byte(s);
        i->is_indexed = (base >> 3) % 8 != 4 || i->rex & X86_REX_X;
    }
    if (mode == 0 && base % 8 == 5)
        return hotspot_x86_number_of(w, 4);
    i->base = hotspot_x86_number(base, i->rex & X86_REX_B);
    return hotspot_x86_number_of(w, mode * mode);
}

OUTLINED int hotspot_x86_immediate_bytes(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_instruction *i = &HS_STATE->next;
    u8 opcode = i->opcode;
    if (i->map == 1 && HS_AMONG(0x80, 0x8f))
        return 4;
    if (i->map == 1)
        return HS_AMONG(0x70, 0x73) || opcode == 0xa4 || opcode == 0xac || opcode == 0xba ||
               opcode == 0xc2 || HS_AMONG(0xc4, 0xc6);
    if (i->map)
        return i->map == 3;
    if (HS_AMONG(0xa0, 0xa3) || (HS_AMONG(0xb8, 0xbf) && i->rex & X86_REX_W))
        return 8;
    if (HS_AMONG(0xf6, 0xf7) && i->modrm & 0x30) // Of these, only `test` has one.
        return 0;
    if ((opcode & 0xc7) == 0x05 || HS_AMONG(0x68, 0x69) || opcode == 0x81 || opcode == 0xa9 ||
        HS_AMONG(0xb8, 0xbf) || opcode == 0xc7 || HS_AMONG(0xe8, 0xe9) || opcode == 0xf7)
        return i->is_16_bit ? 2 : 4;
    return (opcode & 0xc7) == 0x04 || HS_AMONG(0x6a, 0x6b) || HS_AMONG(0x70, 0x80) ||
           opcode == 0x83 || opcode == 0xa8 || HS_AMONG(0xb0, 0xb7) || HS_AMONG(0xc0, 0xc1) ||
           opcode == 0xc6 || HS_AMONG(0xe0, 0xe7) || opcode == 0xeb || opcode == 0xf6;
}

INLINE int hotspot_x86_moves_stack(struct hotspot_instruction *i, u8 reg, int bytes) {
    i->to = i->from = reg;
    i->moves_sp = bytes;
    i->amount = bytes < 0 ? bytes : 0;
    return bytes < 0 ? HS_STORE : HS_LOAD;
}

// The effect of a one-byte opcode that pushes, pops or jumps. Otherwise HS_NOTHING.
OUTLINED int hotspot_x86_flow(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_instruction *i = &HS_STATE->next;
    u8 opcode = i->opcode, group = opcode == 0xff ? (i->modrm >> 3) % 8 : 0;
    if (HS_AMONG(0x50, 0x5f))
        return hotspot_x86_moves_stack(i, hotspot_x86_number(opcode, i->rex & X86_REX_B),
                                       opcode < 0x58 ? -8 : 8);
    if (opcode == 0x68 || opcode == 0x6a || opcode == 0x9c || group == 6)
        return hotspot_x86_moves_stack(i, HS_NO_REGISTER, -8);
    if (opcode == 0x8f || opcode == 0x9d)
        return hotspot_x86_moves_stack(i, HS_NO_REGISTER, 8);
    if (opcode == 0xe8 || group == 2)
        return HS_CALL;
    if (opcode == 0xe9 || opcode == 0xeb || HS_AMONG(0x70, 0x7f)) {
        i->amount += i->length;
        return opcode < 0x80 ? HS_BRANCH : HS_JUMP;
    }
    if (group == 4) {
        i->from = hotspot_x86_number(i->modrm, i->rex & X86_REX_B);
        return i->modrm < 0xc0      ? HS_JUMP_MEMORY
               : i->from == X86_RCX ? HS_JUMP_INTERPRETER
                                    : HS_JUMP_REGISTER;
    }
    // ret n; int3; a prefix of APX, which has pushes of its own; hlt.
    if (opcode == 0xc2 || opcode == 0xcc || opcode == 0xd5 || opcode == 0xf4)
        return HS_DEAD_END;
    i->moves_sp = opcode == 0xc9 ? 8 : 0;
    return opcode == 0xc3   ? HS_RETURN
           : opcode == 0xc9 ? HS_LEAVE
           : opcode == 0x90 ? HS_PADDING
                            : HS_NOTHING;
}

// The effect of a one-byte opcode with 64-bit operands, if one is SP. Otherwise HS_NOTHING.
OUTLINED int hotspot_x86_arithmetic(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_instruction *i = &HS_STATE->next;
    u8 opcode = i->opcode, group = (i->modrm >> 3) % 8;
    u8 reg = hotspot_x86_number(group, i->rex & X86_REX_R);
    if (i->modrm < 0xc0) {
        int is_on_stack = i->base == X86_RSP && !i->is_indexed;
        i->to = reg;
        i->from = opcode == 0x8d ? X86_RSP : reg;
        if (opcode == 0x8d && is_on_stack)
            return HS_ADD; // lea
        if (reg == X86_RSP && (opcode == 0x8b || opcode == 0x8d))
            return i->base == X86_RBP ? HS_USES_FP : HS_LOSE_SP;
        if (is_on_stack && opcode == 0x89 && (reg == X86_RBP || !i->amount))
            return HS_STORE;
        return is_on_stack && opcode == 0x8b && !i->amount ? HS_LOAD : HS_NOTHING;
    }
    u8 other = hotspot_x86_number(i->modrm, i->rex & X86_REX_B);
    if (opcode == 0x81 || opcode == 0x83) {
        i->to = i->from = X86_RSP;
        i->amount = group == 5 ? -i->amount : i->amount;
        if (other != X86_RSP || group == 7) // cmp
            return HS_NOTHING;
        if (group == 0 || group == 5) // add, sub
            return HS_ADD;
        return group == 4 && i->amount == -16 ? HS_ALIGN_SP : HS_LOSE_SP;
    }
    i->to = opcode & 2 ? reg : other;
    i->from = opcode & 2 ? other : reg;
    if ((opcode | 2) == 0x8b) // mov
        return i->to == X86_RSP || i->from == X86_RSP ? HS_ADD : HS_NOTHING;
    return opcode < 0x38 && opcode % 8 < 4 && i->to == X86_RSP ? HS_LOSE_SP : HS_NOTHING;
}

// Tells the instructions of prologues and epilogues from others of their kinds.
OUTLINED int hotspot_x86_in_context(struct walker *w, int effect) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_state *s = HS_STATE;
    struct hotspot_instruction *i = &s->next;
    const u8 *code = &s->code[HOTSPOT_LOOK_BACK];
    int is_stub = s->kind == HOTSPOT_STUB;
    // A stub can push RBP like any register. Its frame record is one that `mov rbp, rsp` follows.
    if (effect == HS_STORE && i->from == X86_RBP) {
        int is_record = i->moves_sp ? !is_stub || (code[2] == 0x8b && code[3] == 0xec)
                                    : (u64)i->amount == s->frame_bytes - 16;
        return is_record ? HS_SAVES_RECORD : effect;
    }
    if (effect == HS_LOAD && i->to == X86_RBP)
        return i->moves_sp && !is_stub ? HS_RESTORES_RECORD : effect;
    if (effect == HS_ADD) {
        i->follows_record = code[-1] == 0x55 || (code[-2] == 0x8b && code[-1] == 0xec);
        if (i->to == X86_RBP)
            return code[-1] == 0x55 && i->opcode == 0x8b ? HS_POINTS_FP_AT_RECORD : HS_NOTHING;
        return i->from == X86_RBP ? HS_LEAVE : effect;
    }
    if (effect != HS_NOTHING)
        return effect;
    if (i->base == X86_RSP) {
        i->to = HS_NO_REGISTER;
        return HS_LOAD;
    }
    return i->base == X86_RBP && i->opcode != 0x8d ? HS_USES_FP : HS_NOTHING;
}

OUTLINED int hotspot_x86_decode(struct walker *w) {
    if (CANNOT_RUN(w))
        return 0;
    struct hotspot_instruction *i = &HS_STATE->next;
    i->base = HS_NO_REGISTER;
    for (int prefixes = 0; prefixes < 6 && hotspot_x86_prefix(w); prefixes++)
        continue;
    hotspot_x86_opcode(w);
    if (hotspot_x86_has_modrm(w))
        hotspot_x86_operand(w);
    hotspot_x86_number_of(w, hotspot_x86_immediate_bytes(w) & 15);

    u8 opcode = i->opcode;
    if (i->map == 1 && HS_AMONG(0x80, 0x8f)) {
        i->amount += i->length;
        return HS_BRANCH;
    }
    if (i->map == 1 && (opcode == 0x0b || opcode == 0x1f))
        return opcode == 0x0b ? HS_DEAD_END : HS_PADDING;
    int effect = i->map ? HS_NOTHING : hotspot_x86_flow(w);
    if (effect == HS_NOTHING && !i->map && i->rex & X86_REX_W)
        effect = hotspot_x86_arithmetic(w);
    return hotspot_x86_in_context(w, effect);
}

#undef HS_AMONG
