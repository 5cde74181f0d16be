// `expect RULE` says which rule holds at the next instruction, as `Rule` prints it.
.macro expect rule
.Lhere\@:
.pushsection .expected, ""
.quad .Lhere\@
.asciz "\rule"
.popsection
.endm

.macro function name
.p2align 4
\name:
.cfi_startproc
.endm

.macro end
.cfi_endproc
.endm

.text
.globl _start
