// A headless browser, for the tests and the benchmark: Chromium, or Firefox if BROWSER says so.

const { execFileSync } = require("node:child_process");
const { pathToFileURL } = require("node:url");
const { chromium, firefox } = require("playwright-core");

const find = (program) =>
  execFileSync("sh", ["-c", `command -v ${program}`])
    .toString()
    .trim();

/** An ordinary Firefox, through WebDriver BiDi. */
async function launchFirefox() {
  const executablePath = find("firefox-esr");
  const browser = await firefox.launch({ channel: "moz-firefox", executablePath });
  // Playwright sends this for every page, and Firefox 153 does not have it yet. No test needs it.
  const session = browser._connection.toImpl(browser)._browserSession;
  const send = session.send.bind(session);
  session.send = async (method, values) =>
    method === "emulation.setMediaFeaturesOverride" ? {} : send(method, values);
  return browser;
}

function launch() {
  if (process.env.BROWSER === "firefox") return launchFirefox();
  const args = ["--disable-gpu", "--disable-quic"];
  return chromium.launch({ executablePath: find("chromium"), args });
}

async function open(page, file, hash = "") {
  await page.goto("about:blank");
  await page.goto(pathToFileURL(file) + hash);
  await page.waitForSelector("body[data-ready]");
}

module.exports = { launch, open };
