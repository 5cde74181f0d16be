// Times the viewer on the page given as the argument. Each step includes its style and layout.

const { launch, open } = require("./browser.js");

const ROUNDS = 5;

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

async function measure(browser, file) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  await open(page, file);
  const times = { open: Number(await page.getAttribute("body", "data-ready")) };
  for (const [name, step] of Object.entries(STEPS)) {
    times[name] = await page.evaluate(`{
      const start = performance.now();
      (${step})();
      document.body.offsetHeight;
      performance.now() - start;
    }`);
  }
  await page.close();
  return times;
}

async function main() {
  const browser = await launch();
  const rounds = [];
  for (let round = 0; round < ROUNDS; round++) rounds.push(await measure(browser, process.argv[2]));
  await browser.close();
  console.log("viewer, median (range) in ms");
  for (const name of Object.keys(rounds[0])) {
    const times = rounds.map((round) => Math.round(round[name])).sort((a, b) => a - b);
    console.log(`${name.padEnd(20)}${times[ROUNDS >> 1]} (${times[0]}-${times.at(-1)})`);
  }
}

main();
