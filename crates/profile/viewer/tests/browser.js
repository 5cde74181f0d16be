// Headless Chromium, for the tests and the benchmark.

const { execFileSync } = require("node:child_process");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright-core");

function launch() {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

async function open(page, file, hash = "") {
  await page.goto("about:blank");
  await page.goto(pathToFileURL(file) + hash);
  await page.waitForSelector("body[data-ready]");
}

module.exports = { launch, open };
