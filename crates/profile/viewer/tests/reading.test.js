// From a script's own frames to a line, and the views of time. viewer.test.js runs these too.

const assert = require("node:assert/strict");
const { readFileSync } = require("node:fs");
const { test } = require("node:test");
const { clickFrame, colorAt, facts, open, press, rows, text, withPage } = require("./page.js");

let page;
withPage((opened) => {
  page = opened;
});

const names = async () => (await rows("#functions")).map((row) => row.split("% ").pop());

async function drag(selector, from, to) {
  const { x, y, width, height } = await page.locator(selector).first().boundingBox();
  await page.mouse.move(x + width * from[0], y + height * from[1]);
  await page.mouse.down();
  await page.mouse.move(x + width * to[0], y + height * to[1], { steps: 3 });
  await page.mouse.up();
}

function pixel(canvas, [x, y]) {
  const at = (it, [x, y]) => [
    ...it.getContext("2d").getImageData(x * it.width, y * it.height, 1, 1).data,
  ];
  return canvas.evaluate(at, [x, y]);
}

test("a script opens without its interpreter, and a key brings that back", async () => {
  await open(page, "script.html");
  assert.deepEqual((await names()).sort(), [
    "deflate",
    "fault_[k]",
    "handler (job.py)",
    "main",
    "start_up",
    "top (job.py)",
  ]);
  assert.equal((await rows("#functions"))[0], "60 60.0% 90 90.0% handler (job.py)");
  await clickFrame(0.3, 2);
  assert.equal(await text("#status"), "handler (job.py): 90 samples (90.0%)");
  await press("n");
  assert.equal((await rows("#functions"))[0], "60 60.0% 60 60.0% list_sort");
  await press("n");
  assert.equal((await names())[0], "handler (job.py)");
});

test("one kind is shown with all the cost, and stacks start at a root", async () => {
  await open(page, "script.html");
  await page.selectOption("#show", "python");
  assert.deepEqual(await rows("#functions"), [
    "90 90.0% 90 90.0% handler (job.py)",
    "10 10.0% 10 10.0% [hidden frames]",
    "0 0.0% 90 90.0% top (job.py)",
  ]);
  await page.click("#root");
  assert.equal((await facts())[0], "90 samples, 90.0% of all");
  assert.deepEqual(await names(), ["handler (job.py)"]);
  await open(page, "script.html", "#root=defl&show=native,kernel&invert=1");
  assert.deepEqual(await names(), ["fault_[k]", "deflate"]);
  await clickFrame(0.5, 2);
  assert.equal(await text("#status"), "deflate: 30 samples (100.0%)");
});

test("every kind of frame has a colour of its own, and can be shown alone", async () => {
  const kinds = readFileSync("kinds", "utf8").split(" ");
  await open(page, "kinds.html", "#show=all");
  const colors = new Set();
  for (const row of kinds.keys()) colors.add(JSON.stringify(await colorAt(0.9, row + 1)));
  assert.equal(colors.size, kinds.length);
  assert.equal(await page.locator("#legend li").count(), kinds.length);
  for (const kind of kinds) {
    await page.selectOption("#show", kind);
    assert.match((await rows("#functions")).join("\n"), /^1 100.0% 1 100.0% f\S*$/, kind);
  }
});

test("lines are ranked by their own cost, and can be sorted", async () => {
  await open(page, "code.html", "#fn=work");
  const lines = async () => (await rows("#lines")).map((row) => row.split(":").pop());
  assert.deepEqual(await lines(), ["150", "20", "3"]);
  await page.click("[name='lines by total']");
  assert.deepEqual(await lines(), ["3", "150", "20"]);
  await page.click("[name='lines by lines']");
  assert.deepEqual(await lines(), ["3", "20", "150"]);
});

test("source and instructions open side by side at the hottest line", async () => {
  await open(page, "code.html");
  const chosen = (view) => page.locator(`${view} tr[aria-current]`);
  // The hottest function is `callee`, but it has no source.
  assert.match(await chosen("#source").textContent(), /^6060.0%3<b>line 3$/);
  await page.locator("#source tbody tr").nth(150).click();
  assert.match(await chosen("#source").textContent(), /^3030.0%3030.0%150<b>line 150$/);
  assert.match(await chosen("#asm").textContent(), /^3030.0%3030.0%1258op 150 {2}# line 150$/);
  const [source, asm] = await Promise.all(
    ["#source", "#asm"].map((it) => page.locator(it).boundingBox()),
  );
  assert.ok(source.y === asm.y && source.x + source.width <= asm.x + 1);
  const isInView = async (view) => {
    const { y } = await chosen(view).boundingBox();
    return y > source.y && y < source.y + source.height;
  };
  assert.ok((await isInView("#source")) && (await isInView("#asm")));
  await page.locator("#source tbody tr").nth(20).click();
  assert.match(await chosen("#asm").textContent(), /op 20 /);
  assert.equal(await text("#doubts"), "work.c is newer.");

  await open(page, "recording.html");
  assert.ok(await page.locator("#no-source").isVisible());
  assert.ok(!(await page.locator("#code").isVisible()));
});

test("a thread's track has the colours of its states, and a drag narrows everything", async () => {
  await open(page, "waits.html");
  assert.deepEqual(await page.locator("#tracks button").allTextContents(), ["busy 1", "idle 2"]);
  const [busy, idle] = [0, 1].map((index) => page.locator("#tracks canvas").nth(index));
  const [running, runnable, asleep] = [
    await pixel(busy, [0.03, 0.5]),
    await pixel(busy, [0.06, 0.5]),
    await pixel(idle, [0.5, 0.5]),
  ];
  assert.ok(
    running[1] > running[0] + 50 && runnable[0] > runnable[1] + 50 && asleep[2] > asleep[0],
  );
  await drag("#tracks canvas", [0.2, 0.5], [0.4, 0.5]);
  assert.deepEqual((await names()).slice(0, 2), ["running", "runnable"]);
  assert.match((await facts())[0], /^(1.9\d|2.0\d) s/);
  await page.click("#tracks button >> nth=1");
  assert.equal((await names())[0], "asleep");
});

test("the heat map shows a stall of each second as a row, and a drag narrows everything", async () => {
  await open(page, "waits.html");
  await press("h");
  for (const x of [0.05, 0.55, 0.95]) {
    const [hot, stalled] = [
      await pixel(page.locator("#heat"), [x, 0.2]),
      await pixel(page.locator("#heat"), [x, 0.6]),
    ];
    assert.ok(hot[0] > hot[2] + 100 && stalled[0] <= stalled[2], `${hot} and ${stalled}`);
  }
  await drag("#heat", [0.35, 0.55], [0.35, 0.65]);
  assert.equal(await page.inputValue("#from"), "3.54");
  assert.deepEqual((await names()).sort(), ["asleep", "main", "runnable"]);
});
