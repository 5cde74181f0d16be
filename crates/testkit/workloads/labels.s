// Symbols as hand-written assembly has them. Assembles for either architecture.
        .file "labels.s"
        .text
        .globl sized, __sized_alias, unsized, last
        .type sized, %function
        .type __sized_alias, %function
__sized_alias:
sized:
        nop
        .fill 16 - (. - sized), 1, 0
inner_label:
        .fill 16, 1, 0
        .type nested, %function
nested:
        .fill 16, 1, 0
        .size nested, 16
        .fill 16, 1, 0
        .size sized, 64
        .size __sized_alias, 64
        // These bytes belong to nothing.
        .fill 16, 1, 0
        .type unsized, %function
unsized:
        .fill 16, 1, 0
        nop
        .fill 32 - (. - unsized), 1, 0
        .type private, %function
private:
        .fill 16, 1, 0
        .size private, 16
last:
        .fill 16, 1, 0
