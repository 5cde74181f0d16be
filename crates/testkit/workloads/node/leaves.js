// Spends a while in each of a regular expression, WebAssembly and the deoptimizer.
const { crunch } = require("./wasm.js")(() => 0);
const text = "lorem ipsum dolor sit amet ".repeat(4000);

function replacing() {
  return text.replace(/[a-z]+\d|zz+/g, "");
}

function crunching() {
  return crunch(1000000);
}

function deoptimizing() {
  const add = new Function("a", `return a + ${Math.random()}`);
  %PrepareFunctionForOptimization(add);
  add(1);
  %OptimizeFunctionOnNextCall(add);
  add(1);
  return add("1");
}

function repeat(work) {
  for (const hasTime = require("./budget.js")(process.argv[2]); hasTime(); ) work();
}

repeat(replacing);
repeat(crunching);
repeat(deoptimizing);
