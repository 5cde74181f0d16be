// One chain of calls of every kind, in the main thread and in a worker. Each writes V8's own trace
// to a file. Usage: chain.js MILLISECONDS [wait]. Each function has a line to itself.
const fs = require("node:fs");
const v8 = require("node:v8");
const vm = require("node:vm");
const { Worker, isMainThread } = require("node:worker_threads");

const [milliseconds, mode] = process.argv.slice(2);
const bridge = require(`${process.cwd()}/addon.node`);
let action = tell;

function name(site) {
  const own = site.getFunctionName();
  if (site.isConstructor()) return `new ${own}`;
  if (["Parser", "Function"].includes(site.getTypeName())) return `Parser.${own}`;
  const start = `${site.getEnclosingLineNumber()}:${site.getEnclosingColumnNumber()}`;
  return own ?? (start === "1:1" ? "<top level>" : `<anonymous:${start}>`);
}

function tell() {
  Error.stackTraceLimit = 100;
  Error.prepareStackTrace = (_, sites) => sites;
  const sites = new Error().stack.slice(1).filter((site) => site.getLineNumber() !== null);
  const own = sites.filter((site) => !site.getFileName()?.startsWith("wasm:")).reverse();
  const frame = (site) => `${name(site)} (${site.getScriptNameOrSourceURL()}:${site.getLineNumber()})`;
  fs.writeFileSync(isMainThread ? "main.txt" : "worker.txt", own.map(frame).join("\n"));
}

function park() {
  if (isMainThread) {
    // Frames whose code is thrown away keep their places, with other return addresses.
    v8.setFlagsFromString("--allow-natives-syntax");
    [leaf, small, descend, construct, evaluated].forEach(new Function("f", "%DeoptimizeFunction(f)"));
    while (!fs.existsSync("parked")) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
    fs.rmSync("parked");
    fs.writeSync(1, "ready\n");
  } else {
    fs.writeFileSync("parked", "");
  }
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
}

function spin(x) {
  for (let i = 0; i < 1000; i++) x = (x * 31 + i) & 0xffff;
  return x;
}

function leaf(x) {
  return (action ?? spin)(x) | 0;
}

function small(x) {
  return leaf(x) + 1;
}

function descend(depth) {
  if (depth === 0) return small(depth) + 1;
  return descend(depth - 1) + 1;
}

class Parser {
  constructor(start) {
    this.value = start ? Parser.create(this) : 0;
  }
  static create(parser) {
    return parser.run();
  }
  run() {
    return [...this.tokens()][0];
  }
  *tokens() {
    yield descend(3);
  }
}

const construct = () => new Parser(true).value;
const wasm = require("./wasm.js")(() => construct());
const source = "(next) => function evaluated() {\n  return next(1) + 1;\n}";
const evaluated = vm.runInThisContext(source, { filename: "made.js", lineOffset: 10 })(wasm.relay);

function throughAddon() {
  return bridge(evaluated);
}

function throughBuiltins() {
  [1].forEach(function each() {
    "é a".replace(/a/g, function replacer() {
      return JSON.parse("1", throughAddon);
    });
  });
}

// Under emulation, the kernel takes many seconds to verify the walker for V8.
const pause = Number(process.env.PAUSE ?? 0);

async function entry() {
  await null;
  const hasTime = require("./budget.js")(milliseconds);
  for (;;) {
    throughBuiltins();
    action = null;
    if (hasTime()) continue;
    // On a busy machine, the last samples are named a while later.
    if (mode !== "wait") return setTimeout(() => {}, 1000 + pause / 3);
    action = park;
  }
}

if (isMainThread) new Worker(__filename, { argv: process.argv.slice(2) });
setTimeout(entry, pause);
