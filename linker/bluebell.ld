/* A position-independent firmware. The loader adds its load address to every address here. */

ENTRY(_start)

PHDRS
{
  text PT_LOAD FLAGS(5);
  rodata PT_LOAD FLAGS(4);
  data PT_LOAD FLAGS(6);
  dynamic PT_DYNAMIC;
}

/* Each part starts on a page of its own, so that it can be mapped with its own rights. */
SECTIONS
{
  /* defmt's table is never loaded, but takes addresses from 0 and has a relocation of its own,
     which must not land on code. */
  . = 64K;
  .text : { __text_start = .; *(.text .text.*) } :text

  .rodata : ALIGN(4K) { __rodata_start = .; *(.rodata .rodata.*) } :rodata
  /* The host finds these sections by name and writes the settings into them. */
  .config : { KEEP(*(.config)) }
  .board : { KEEP(*(.board)) }
  /* It reads this one, to see that its loader is new enough. */
  .handoff : { KEEP(*(.handoff)) }
  /* The loader finds these by name. */
  .cards : { *(.cards) }
  .cores : { *(.cores) }
  .data.rel.ro : { *(.data.rel.ro .data.rel.ro.*) }
  .got : { *(.got .got.*) }
  .rela.dyn : { *(.rela.*) }
  .dynsym : { *(.dynsym) }
  .dynstr : { *(.dynstr) }
  .hash : { *(.hash) }
  .gnu.hash : { *(.gnu.hash) }
  .dynamic : { *(.dynamic) } :rodata :dynamic

  .data : ALIGN(4K) { __data_start = .; *(.data .data.*) } :data
  .bss (NOLOAD) : { *(.bss .bss.*) *(COMMON) . = ALIGN(4K); __data_end = .; }

  /* The gap stays unmapped: an overflow is a page fault, not corruption. The stack comes last, so
     that the host can add static memory after it by lengthening the segment. */
  .stack (NOLOAD) : { . += 64K; __stack_start = .; . += 1M; __stack_end = .; }

  /DISCARD/ : { *(.eh_frame .eh_frame_hdr .comment) }
}

INCLUDE defmt.x
