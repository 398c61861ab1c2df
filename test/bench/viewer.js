// node viewer.js URL: times the viewer's first picture and then its pans and zooms. Prints JSON.

import { readFileSync } from "node:fs";

import { withBrowser } from "../browser/browser.js";

const KEYS = [..."wwddwwaawwwwddwwwwwwaawwwwwwdd", ..."ssssssssssssssssssssssss"];

/** In the page: notes how long after the request, and after each key, the picture was whole. */
function watchDrawing() {
  let since = 0;
  window.times = [];
  addEventListener("keydown", (event) => (since = event.timeStamp), true);
  new MutationObserver(() => {
    if (since === null || document.querySelector(".timeline")?.ariaBusy !== "false") return;
    const from = since;
    since = null;
    setTimeout(() => window.times.push(performance.now() - from)); // after the frame is painted
  }).observe(document, { subtree: true, attributeFilter: ["aria-busy"] });
}

async function peakTabMegabytes(browser) {
  const session = await browser.newBrowserCDPSession();
  const { processInfo } = await session.send("SystemInfo.getProcessInfo");
  return Math.max(...processInfo.filter(({ type }) => type === "renderer")
    .map(({ id }) => Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${id}/status`, "utf8"))[1]) * 1024 / 1e6));
}

await withBrowser(async (page, browser) => {
  await page.addInitScript(watchDrawing);
  await page.goto(process.argv[2]);
  for (const [index, key] of [null, ...KEYS].entries()) {
    if (key) await page.keyboard.press(key);
    await page.waitForFunction((count) => window.times.length > count, index, { polling: 20 });
  }
  const [first, ...moves] = await page.evaluate(() => window.times);
  console.log(JSON.stringify({ first, moves, megabytes: await peakTabMegabytes(browser) }));
});
