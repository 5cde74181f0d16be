// A WebAssembly module with a section of names. `relay` calls its import through an unnamed
// function, and `crunch` counts down.
const sized = (...bytes) => [bytes.length, ...bytes];
const text = (name) => sized(...Buffer.from(name));
const section = (id, ...entries) => [id, ...sized(entries.length, ...entries.flat())];
const [I32, CALL, GET, TEE, CONST, SUB, LOOP, BR_IF, END] = [0x7f, 16, 32, 34, 65, 107, 3, 13, 11];

const bytes = Uint8Array.from([
  ...[0, ...Buffer.from("asm"), 1, 0, 0, 0],
  ...section(1, [0x60, 1, I32, 1, I32]),
  ...section(2, [...text("js"), ...text("next"), 0, 0]),
  ...section(3, 0, 0, 0),
  ...section(7, [...text("relay"), 0, 1], [...text("crunch"), 0, 3]),
  ...section(
    10,
    sized(0, GET, 0, CALL, 2, END),
    sized(0, GET, 0, CALL, 0, END),
    sized(0, LOOP, 0x40, GET, 0, CONST, 1, SUB, TEE, 0, BR_IF, 0, END, GET, 0, END),
  ),
  ...[0, ...sized(...text("name"), ...section(1, [1, ...text("relay")], [3, ...text("crunch")]))],
]);

module.exports = (next) =>
  new WebAssembly.Instance(new WebAssembly.Module(bytes), { js: { next } }).exports;
