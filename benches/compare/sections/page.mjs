// Times the page in a browser, and prints the figures as JSON. page.rs has filled the server, and the folder `scans`.

import { browser } from "../../../tests/browser/browser.mjs";

const { BATCHVAULT_URL: server, BATCHVAULT_TOKEN: token } = process.env;
const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
await page.goto(server);
await page.getByLabel("Token").fill(token);
await page.keyboard.press("Enter");
await page.getByText("Sign out").waitFor();

const median = (values) => values.sort((left, right) => left - right)[values.length >> 1];

/** The milliseconds from a change of address until something is drawn. */
async function open(hash, selector) {
  const visit = async ([wanted, drawn]) => {
    const started = performance.now();
    location.hash = wanted;
    while (!document.querySelector(drawn)) await new Promise(requestAnimationFrame);
    return performance.now() - started;
  };
  const rounds = [];
  while (rounds.length < 5) {
    await page.evaluate(visit, ["#/", ".cards"]);
    rounds.push(await page.evaluate(visit, [hash, selector]));
  }
  return median(rounds);
}

/** Scrolls down by 100 pixels a frame, for 600 frames. */
const framesPerSecond = () =>
  page.evaluate(async () => {
    const started = performance.now();
    for (let frame = 0; frame < 600; frame++) {
      scrollBy(0, 100);
      await new Promise(requestAnimationFrame);
    }
    return 600_000 / (performance.now() - started);
  });

async function upload(batch) {
  await page.evaluate((hash) => (location.hash = hash), `#/claims/${batch}`);
  await page.getByRole("heading", { name: batch }).waitFor();
  const chooser = page.locator("input[webkitdirectory]");
  await chooser.evaluate((input) => input.addEventListener("input", () => (globalThis.chosenAt = performance.now())));
  await chooser.setInputFiles("scans");
  const stored = await page.waitForFunction(
    () => document.querySelector(".tile") && performance.now() - globalThis.chosenAt,
  );
  return stored.jsonValue();
}

/** The least that a page could do: it hands the chosen files to the browser as one form, which cannot resume. */
async function uploadAsForm(batch) {
  const chooser = await page.evaluateHandle((id) => {
    const input = Object.assign(document.createElement("input"), { type: "file", webkitdirectory: true });
    const send = async () => {
      const started = performance.now();
      const body = new FormData();
      for (const file of input.files) body.append("file", file);
      const headers = { "X-Requested-With": "batchvault" };
      const { ok } = await fetch(`/v1/collections/claims/batches/${id}`, { method: "POST", headers, body });
      if (!ok) throw new Error("the form was refused");
      return performance.now() - started;
    };
    globalThis.sent = new Promise((resolve) => input.addEventListener("input", () => resolve(send())));
    return document.body.appendChild(input);
  }, batch);
  await chooser.setInputFiles("scans");
  return page.evaluate(() => globalThis.sent);
}

const figures = { small: await open("#/claims/small", ".tile"), wide: await open("#/claims/wide", ".tile") };
figures.gallery = await framesPerSecond();
figures.search = await open("#/claims?q=policy:p-17", "td.main");
await open("#/claims", "td.main");
figures.list = await framesPerSecond();
figures.upload = median([await upload("first"), await upload("second"), await upload("third")]);
figures.form = median([await uploadAsForm("fourth"), await uploadAsForm("fifth"), await uploadAsForm("sixth")]);
console.log(JSON.stringify(figures));
await browser.close();
