// One page that the tests share, and what they do with it. Any error or request in it fails a test.

const assert = require("node:assert/strict");
const { after, afterEach, before } = require("node:test");
const { launch, open } = require("./browser.js");

const ROW_HEIGHT = 18;
const problems = [];
let browser;
let page;

const ready = (async () => {
  browser = await launch();
  page = await browser.newPage({ viewport: { width: 1100, height: 700 }, offline: true });
  page.setDefaultTimeout(120_000);
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  page.on("request", (request) => request.isNavigationRequest() || problems.push(request.url()));
})();
before(() => ready);
afterEach(() => assert.deepEqual(problems.splice(0), []));
after(() => browser.close());

const text = (selector) => page.locator(selector).textContent();
const facts = () => page.locator("#facts li").allTextContents();

function rows(selector) {
  const join = (found) =>
    found.map((row) => [...row.cells].map((cell) => cell.textContent.trim()).join(" "));
  return page.locator(`${selector} tbody tr`).evaluateAll(join);
}

async function framePosition(share, row) {
  const { width } = await page.locator("#flame").boundingBox();
  return { x: width * share, y: (row + 0.5) * ROW_HEIGHT };
}

async function clickFrame(share, row) {
  await page.click("#flame", { position: await framePosition(share, row) });
}

async function colorAt(share, row) {
  const pixel = (canvas, { x, y }) => [...canvas.getContext("2d").getImageData(x, y, 1, 1).data];
  const [red, green, blue] = await page
    .locator("#flame")
    .evaluate(pixel, await framePosition(share, row));
  return { red, green, blue };
}

async function press(...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

/** Gives `take` the page, once there is one. */
const withPage = (take) => before(() => ready.then(() => take(page)));

module.exports = { clickFrame, colorAt, facts, framePosition, open, press, rows, text, withPage };
