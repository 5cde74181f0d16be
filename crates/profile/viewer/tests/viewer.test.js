// Runs in the folder of pages that tests/formats/viewer.rs wrote.

const assert = require("node:assert/strict");
const { test } = require("node:test");
const {
  clickFrame,
  colorAt,
  facts,
  framePosition,
  open,
  press,
  rows,
  text,
  withPage,
} = require("./page.js");

let page;
withPage((opened) => {
  page = opened;
});
require("./reading.test.js");

test("complete and lost samples are in plain sight", async () => {
  await open(page, "recording.html");
  const expected = ["100 samples", "90.0% complete", "10.0% no unwind rule", "3 lost"];
  assert.deepEqual((await facts()).slice(0, 4), expected);
  await page.selectOption("[aria-label=metric]", "cpu");
  assert.equal((await facts())[0], "200.00 ms");
});

test("colours tell kinds apart, in light and dark", async () => {
  await open(page, "recording.html");
  const [native, python, kernel] = [
    await colorAt(0.5, 2),
    await colorAt(0.85, 2),
    await colorAt(0.85, 3),
  ];
  assert.ok(native.red > native.green && native.green > native.blue + 30);
  assert.ok(python.blue > python.red + 50);
  assert.ok(kernel.red > kernel.green + 50 && kernel.green < kernel.blue + 30);
  await press("t");
  assert.ok((await colorAt(0.5, 2)).red < native.red - 50);
});

test("a click zooms, the URL keeps the view, and Back undoes it", async () => {
  await open(page, "recording.html");
  await clickFrame(0.75, 2);
  assert.equal(await text("#status"), "run (job.py): 30 samples (30.0%)");
  await open(page, "recording.html", new URL(page.url()).hash);
  await clickFrame(0.05, 3);
  assert.equal(await text("#status"), "vfs_read_[k]: 30 samples (30.0%)");
  await page.goBack();
  assert.equal(await text("#details h2"), "run (job.py)");
});

test("the keyboard moves, zooms, inverts and searches", async () => {
  await open(page, "recording.html");
  await press("f", "ArrowDown", "ArrowDown", "ArrowRight", "Enter");
  assert.match(await text("#status"), /^run/);
  await press("Escape");
  assert.match(await text("#status"), /^main/);
  await press("i", "ArrowDown");
  assert.equal(await text("#status"), "scan: 60 samples (60.0%)");
  await press("/", "^", "p", "|", "v", "f");
  assert.equal(await text("#matched"), "90.0% matched");
  assert.deepEqual(await rows("#functions"), [
    "30 30.0% 30 30.0% vfs_read_[k]",
    "0 0.0% 60 60.0% parse",
  ]);
  await press("Enter", "r");
  assert.equal(new URL(page.url()).hash, "");
});

test("the table sorts, and leads to callers, callees and lines", async () => {
  await open(page, "recording.html");
  assert.equal((await rows("#functions"))[0], "60 60.0% 60 60.0% scan");
  await page.click("th button[name=total]");
  assert.equal((await rows("#functions"))[0], "0 0.0% 90 90.0% main");
  await press("Tab", "Tab", "ArrowDown", "Enter");
  assert.equal(await text("#details h2"), "parse");
  assert.deepEqual(await rows("#callers"), ["60 60.0% main", "10 10.0% scan"]);
  assert.deepEqual(await rows("#callees"), ["60 60.0% scan"]);
  assert.deepEqual(await rows("#lines"), ["60 60.0% 60 60.0% app.c:20"]);
});

test("threads and labels filter", async () => {
  await open(page, "recording.html");
  await page.selectOption("select[name=thread]", "worker");
  assert.deepEqual((await facts()).slice(0, 2), ["40 samples, 40.0% of all", "75.0% complete"]);
  await open(page, "recording.html", "#labels=tid%3D40%26route%3D%2Fsearch");
  assert.equal((await facts())[0], "0 samples, 0.0% of all");
});

test("dragging over the timeline shows that stretch", async () => {
  await open(page, "recording.html");
  const { x, y, width } = await page.locator("#timeline").boundingBox();
  await page.mouse.move(x + width * 0.65, y + 10);
  await page.mouse.down();
  await page.mouse.move(x + width * 0.55, y + 10, { steps: 3 });
  await page.mouse.up();
  assert.deepEqual((await rows("#functions")).slice(0, 2).sort(), [
    "5 50.0% 5 50.0% scan",
    "5 50.0% 5 50.0% vfs_read_[k]",
  ]);
  await page.locator("#to").selectText();
  await page.keyboard.type("0.4");
  await press("Enter");
  assert.equal((await facts())[0], "45 samples, 45.0% of all");
  await page.click("#timeline");
  assert.equal((await facts())[0], "100 samples");
});

test("names stay text", async () => {
  await open(page, "awkward.html");
  const name = "</script><script>document.title='changed'</script>";
  assert.equal(await page.title(), `${name} · unspool`);
  assert.equal((await rows("#functions")).length, 9);
  await clickFrame(0.1, 2);
  assert.equal(await text("#details h2"), name);
  await page.locator("#filters select[name]").selectOption({ index: 1 });
  assert.match((await facts())[0], /^1 samples/);
  assert.equal(await page.locator("script").count(), 2);
});

test("a comparison is red where it grew and blue where it shrank", async () => {
  await open(page, "diff.html");
  const [grew, shrank] = [await colorAt(0.5, 2), await colorAt(0.9, 2)];
  assert.ok(grew.red > grew.blue + 50 && shrank.blue > shrank.red + 50);
  assert.equal((await rows("#functions"))[2], "-80 gone -80 gone 0 0.0% gone");
  await clickFrame(0.5, 1);
  assert.match(await text("#status"), /1,080 samples → 1,000 samples .* within sampling noise/);
});

test("Back undoes a search or a sort, and leaves the zoom", async () => {
  await open(page, "recording.html");
  await clickFrame(0.75, 2);
  const zoomed = page.url();
  await press("/", "v", "f", "s");
  await page.click("th button[name=total]");
  await page.goBack();
  assert.equal(await page.inputValue("#search"), "vfs");
  await page.goBack();
  assert.equal(page.url(), zoomed);
});

test("a search is text if any name has it, and else an expression", async () => {
  await open(page, "names.html");
  for (const [query, expected] of [
    ["[runnable]", "20.0% as text"],
    ["operator()", "20.0% as text"],
    ["  place_queens(…) ", "20.0% as text"],
    ["visit(…)", "20.0% as text"],
    ["operator.\\)|^visit", "40.0% as a regular expression"],
    ["(*Server", "0.0% as text, since it is not a regular expression"],
    // A backtracking search for these in the long name would outlast the test.
    [".*.*.*.*.*.*queens", "20.0% as a regular expression"],
    ["(a+)+b", "20.0% as a regular expression"],
  ]) {
    await page.fill("#search", query);
    const said = `${await text("#matched")} ${await text("#reading")}`;
    assert.equal(said.replace(" matched", ""), expected, query);
  }
});

test("a comparison says gone only of what is gone, and sorts both ways", async () => {
  await open(page, "moved.html");
  const names = async () => (await rows("#functions")).map((row) => row.split(" ").pop());
  const row = (await rows("#functions")).find((row) => row.endsWith("wrapper"));
  assert.equal(row, "-300 -100.0% +600 +200.0% 900 100.0% wrapper");
  await page.click("th button[name='own change']");
  assert.deepEqual((await names()).slice(0, 2), ["wrapper", "old"]);
  await page.click("th button[name='own change']");
  assert.equal((await names())[0], "work");
});

test("the details of a comparison show what changed", async () => {
  await open(page, "moved.html", "#fn=m");
  assert.match(await text("#summary"), /total 500 samples → 900 samples \(\+80.0%\)/);
  assert.deepEqual(await rows("#callees"), [
    "+600 +200.0% 900 100.0% wrapper",
    "-200 gone 0 0.0% old",
  ]);
});

test("a comparison offers only the labels that its sides share", async () => {
  await open(page, "runs.html");
  const menus = page.locator("#filters select[name]");
  assert.deepEqual(await menus.evaluateAll((all) => all.map((menu) => menu.name)), ["thread"]);
});

test("names have room in a narrow window", async (context) => {
  await page.setViewportSize({ width: 800, height: 700 });
  context.after(() => page.setViewportSize({ width: 1100, height: 700 }));
  await open(page, "moved.html", "#fn=m");
  for (const panel of ["#functions", "#callees"]) {
    const { x, width } = await page.locator(`${panel} td.name`).first().boundingBox();
    assert.ok(width > 300 && x + width <= 800, `${panel}: ${width} px at ${x}`);
  }
});

test("narrow frames share a block, which opens", async () => {
  await open(page, "wide.html", "#invert=1");
  await page.hover("#flame", { position: await framePosition(0.95, 1) });
  assert.equal(await text("#tooltip"), "1,500 narrow frames1,500 samples (20.0%)");
  await clickFrame(0.95, 1);
  await clickFrame(0.5, 1);
  assert.match(await text("#status"), /^leaf\d+: 1 samples/);
});

test("a reversed range of time is turned around, with a remark", async () => {
  await open(page, "recording.html", "#time=0.3..0.1");
  assert.equal((await facts())[0], "50 samples, 50.0% of all");
  assert.match(await text("#remark"), /reversed/);
  await open(page, "recording.html", "#time=9..");
  assert.match(await text("#remark"), /ends at 0.4 s/);
});

test("panels start at their tops, and show only what is in view", async () => {
  await open(page, "wide.html", "#fn=main");
  const scroll = (panel) => page.locator(panel).evaluate((it) => it.scrollTo(0, 300));
  const top = (panel) => page.locator(panel).evaluate((it) => it.scrollTop);
  for (const panel of ["#functions", "#details"]) await scroll(panel);
  assert.equal(await top("#details"), 300);
  await page.fill("#search", "leaf1");
  assert.equal(await top("#functions"), 0);
  assert.match(await text("#details h2"), /^leaf1/);
  await open(page, "recording.html", "#fn=scan");
  await page.selectOption("select[name=thread]", "worker");
  assert.equal(await text("#details h2"), "vfs_read_[k]");
});

test("a double click zooms once", async () => {
  await open(page, "deep.html");
  await page.dblclick("#flame", { position: await framePosition(0.5, 15) });
  assert.equal(new URLSearchParams(new URL(page.url()).hash.slice(1)).get("zoom").length, 29);
});

test("shares of signed weights refer to their sizes", async () => {
  await open(page, "signed.html");
  assert.deepEqual((await rows("#functions")).slice(0, 2), [
    "-30 -75.0% -30 -75.0% freed",
    "10 25.0% 10 25.0% grown",
  ]);
  const [freed, grown] = [await colorAt(0.5, 2), await colorAt(0.95, 2)];
  assert.ok(freed.blue > freed.red + 50 && grown.red > grown.blue + 50);
  await page.fill("#search", "grown");
  assert.equal(await text("#matched"), "25.0% matched");
});

test("the table marks what a call graph leaves open", async () => {
  await open(page, "graph.html");
  const marked = (await rows("#functions")).filter((row) => row.includes("≈"));
  assert.deepEqual(
    marked.map((row) => row.split(" ").pop()),
    ["odd"],
  );
});

test("very deep and empty profiles open", async () => {
  await open(page, "deep.html");
  await page.locator("#graph").evaluate((graph) => graph.scrollTo(0, graph.scrollHeight));
  const { x, y, height } = await page.locator("#graph").boundingBox();
  await page.mouse.click(x + 50, y + height - 8);
  assert.equal(await text("#status"), "leaf: 1.5 samples (100.0%)");
  await open(page, "empty.html");
  assert.match(await text("#status"), /^no samples/);
});
