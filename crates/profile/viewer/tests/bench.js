// Times the viewer on the page given as the argument. Each step includes its style and layout.

const { launch, open } = require("./browser.js");

const ROUNDS = 3;

const STEPS = {
  "zoom in": () => {
    const flame = document.getElementById("flame");
    const { x, y } = flame.getBoundingClientRect();
    flame.dispatchEvent(new MouseEvent("click", { clientX: x + 20, clientY: y + 60 }));
  },
  "zoom out": () => document.getElementById("reset").click(),
  invert: () => document.getElementById("invert").click(),
  search: () => {
    const search = document.getElementById("search");
    search.value = "function12";
    search.dispatchEvent(new Event("input"));
  },
};

/** Each step's wall time, and the CPU time of the page's thread, which load does not inflate. */
async function measure(browser, file) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  const session = await page.context().newCDPSession(page);
  await session.send("Performance.enable");
  let used = 0;
  const cpu = async () => {
    const { metrics } = await session.send("Performance.getMetrics");
    const before = used;
    used = 1000 * metrics.find(({ name }) => name === "ThreadTime").value;
    return used - before;
  };
  await open(page, file);
  const ready = Number(await page.evaluate("document.body.dataset.ready"));
  const times = { open: [await cpu(), ready] };
  for (const [name, step] of Object.entries(STEPS)) {
    const wall = await page.evaluate(`{
      const start = performance.now();
      (${step})();
      document.body.offsetHeight;
      performance.now() - start;
    }`);
    times[name] = [await cpu(), wall];
  }
  await page.close();
  return times;
}

async function main() {
  const browser = await launch();
  const rounds = [];
  for (let round = 0; round < ROUNDS; round++) rounds.push(await measure(browser, process.argv[2]));
  await browser.close();
  const print = (...cells) => console.log(cells.map((cell) => cell.padEnd(21)).join(""));
  print("median (range)", "CPU ms", "wall ms");
  for (const name of Object.keys(rounds[0])) {
    const spread = (column) => {
      const times = rounds.map((round) => Math.round(round[name][column])).sort((a, b) => a - b);
      return `${times[ROUNDS >> 1]} (${times[0]}-${times.at(-1)})`;
    };
    print(name, spread(0), spread(1));
  }
}

main();
