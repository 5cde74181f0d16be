// A chain of calls from each of V8's tiers to each other. It goes round once the FIFO `go` has a byte.
const fs = require("node:fs");

const f12 = (x) => x + 1;
const f11 = (x) => (/a+b/.test("caab") ? f12(x, 1, 2) + 1 : 0);
const f10 = (x) => f11(...[x]) + 1;
const f9 = (x) => f10.apply(null, [x]) + 1;
const f8 = (x) => [x].map(f9)[0];
function f7(x) {
  this.x = f8(x);
}
const f6 = (x) => new f7(x).x;
const f5 = (x) => Reflect.apply(f6, null, [x]) + 1;
const bound = f5.bind(null, 1);
const f4 = () => bound() + 1;
const f3 = () => f4(1) + 1;
const holder = Object.defineProperty({}, "value", { get: f3 });
const f2 = () => holder.value + 1;
const f1 = () => f2() + 1;

const tiers = {
  i: (f) => %NeverOptimizeFunction(f),
  s: (f) => %CompileBaseline(f),
  m: (f) => %OptimizeMaglevOnNextCall(f),
  t: (f) => %OptimizeFunctionOnNextCall(f),
};
// Many builds of Node 20 and 22 leave Maglev out.
if (!process.config.variables.v8_enable_maglev) tiers.m = tiers.t;
const chain = [f1, f2, f3, f4, f5, f6, f7, f8, f9, f10, f11, f12];
const chosen = process.argv[2];
chain.forEach((f, n) => chosen[n] === "i" || %PrepareFunctionForOptimization(f));
for (let round = 0; round < 12; round++) f1();
chain.forEach((f, n) => tiers[chosen[n]](f));
f1();

const [gate, buffer] = [fs.openSync("go", "r+"), Buffer.alloc(1)];
function f0() {
  fs.writeSync(gate, "!");
  fs.readSync(gate, buffer);
  fs.writeSync(1, "ready\n");
  fs.readSync(gate, buffer);
  for (;;) f1();
}
%NeverOptimizeFunction(f0);
f0();
