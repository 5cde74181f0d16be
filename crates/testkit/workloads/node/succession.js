// Workers that run one after another. Their scripts differ only in a number.
const { writeFileSync } = require("node:fs");
const { once } = require("node:events");
const { Worker } = require("node:worker_threads");

async function main() {
  for (let number = 10; number < 18; number++) {
    const body = "let x = 0; for (let i = 0; i < 3e7; i++) x += Math.sqrt(i); return x;";
    writeFileSync(`job${number}.js`, `function job${number}() { ${body} }\njob${number}();`);
    await once(new Worker(`./job${number}.js`), "exit");
  }
}
main();
