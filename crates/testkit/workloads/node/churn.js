// Makes functions, runs them and drops them, while the collector compacts. The number in a
// function's name is also in its file's name, and gives its line.
const vm = require("node:vm");

function run(n) {
  const inner = `function inner_${n}(x) { for (let i = 0; i < 3000; i++) x = [x, i][0] + 1; return x; }`;
  const outer = `(function outer_${n}() { let x = 0; while (x < 2e6) x = inner_${n}(x); return x; })`;
  vm.runInNewContext(`${"\n".repeat(n % 50)}${inner}; ${outer}`, {}, `made_${n}.js`)();
  if (n % 4 === 0) gc();
}

for (let n = 0, hasTime = require("./budget.js")(1500); hasTime(); n++) run(n);
