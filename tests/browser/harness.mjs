// Users of the server in BATCHVAULT_URL. BATCHVAULT_SCREENSHOTS names a folder for a picture of each screen.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after } from "node:test";
import axe from "axe-core";
import { browser, isFirefox } from "./browser.mjs";

export const { BATCHVAULT_URL: server, BATCHVAULT_TOKEN: token } = process.env;
export const MARKUP = `<img src=x onerror="document.title='run'"> #1?%22`;
export const DESKTOP = { width: 1280, height: 800 };
export const PHONE = { width: 390, height: 780 };

/** Failed scripts, broken policies and requests to elsewhere, of all pages. */
const faults = [];
after(async () => {
  await browser.close();
  assert.deepEqual(faults, []);
});

/** Takes a path below /v1. A body that is neither bytes nor text is sent as JSON. */
export async function api(method, path, body, bearer = token) {
  const isRaw = typeof body === "string" || body instanceof Buffer || body instanceof FormData;
  const options = { method, headers: { authorization: `Bearer ${bearer}` }, body: isRaw ? body : JSON.stringify(body) };
  const response = await fetch(`${server}/v1${path}`, options);
  const text = await response.text();
  assert.ok(response.ok, `${method} ${path}: ${text}`);
  return text && JSON.parse(text);
}

const fetched = (path) => fetch(`${server}/v1${path}`, { headers: { authorization: `Bearer ${token}` } });
export const statusOf = async (path) => (await fetched(path)).status;
export const textOf = async (path) => (await fetched(path)).text();

/** `files` has the contents by name. */
export function store(path, files, change = {}) {
  const form = new FormData();
  for (const [name, content] of Object.entries(files)) form.append("file", new Blob([content]), name);
  form.append("manifest", typeof change === "string" ? change : JSON.stringify(change));
  return api("POST", path, form);
}

export const namesIn = async (path) => (await api("GET", path)).files.map((file) => file.name);

export async function tokenFor(name, rights, more = {}) {
  return (await api("POST", "/tokens", { name, collections: ["*"], rights, ...more })).token;
}

export const unpacked = (path) => execFileSync("bsdtar", ["-tf", path], { encoding: "utf8" }).trim().split("\n");

/** Someone at a tab of the browser. */
export class User {
  static async open(context) {
    context ??= await browser.newContext({ viewport: DESKTOP, ignoreHTTPSErrors: true });
    const page = await context.newPage();
    page.setDefaultTimeout(Number(process.env.BATCHVAULT_PATIENCE ?? 30_000));
    page.on("pageerror", (error) => faults.push(error.stack ?? error.message));
    page.on(
      "console",
      (message) => /Content.Security.Policy|Trusted/.test(message.text()) && faults.push(message.text()),
    );
    page.on("request", (request) => /^(blob:|data:|https?:\/\/127)/.test(request.url()) || faults.push(request.url()));
    return Object.assign(new User(), { page, context, dialog: page.locator("dialog.question") });
  }

  static async withToken(secret = token, hash = "") {
    const user = await User.open();
    await user.page.goto(`${server}/${hash}`);
    await user.type("Token", secret);
    await user.page.keyboard.press("Enter");
    await user.page.locator(".who").waitFor();
    return user;
  }

  /** `who` is `subject:group,group`. */
  static async withProvider(who, hash = "") {
    const user = await User.open();
    await user.page.goto(`${server}/${hash}`);
    await user.follow("Sign in with your organisation");
    await user.type("Who", who);
    await user.page.keyboard.press("Enter");
    return user;
  }

  visit = (hash) => this.page.evaluate((wanted) => (location.hash = wanted), hash);
  button = (name, inside = this.page.locator("#app")) =>
    inside.getByRole("button", { name, exact: true }).and(this.page.locator(":not([inert] *)"));
  press = (name) => this.button(name).click();
  link = (name) => this.page.getByRole("link", { name, exact: typeof name === "string" }).first();
  follow = (name) => this.link(name).click();
  field = (label) =>
    this.page.getByLabel(label, { exact: true }).and(this.page.locator("input, select, textarea")).last();
  // In Firefox, the driver would add to a number and not replace it.
  type = (label, text) =>
    this.field(label)
      .clear()
      .then(() => this.field(label).fill(text));
  pick = (label, option) => this.field(label).selectOption({ label: option });
  keys = async (...keys) => {
    for (const key of keys) await this.page.keyboard.press(key);
  };
  see = (text) => this.page.getByText(text).filter({ visible: true }).first().waitFor();
  seeNo = (text) => this.page.getByText(text).first().waitFor({ state: "detached" });
  texts = (selector) => this.page.locator(selector).allTextContents();
  focused = () => this.page.evaluate(() => document.activeElement.title || document.activeElement.textContent);
  choose = (files) => this.page.locator("input[type=file]").first().setInputFiles(files);
  chooseFolder = (path) => this.page.locator("input[webkitdirectory]").setInputFiles(path);

  /** Presses a button of the open question. It waits for that to close, unless it should stay with `problem`. */
  async answer(name, problem) {
    const question = await this.dialog.elementHandle();
    await this.button(name, this.dialog).click();
    await (problem ? this.see(problem) : this.page.waitForFunction((it) => !it.isConnected, question));
  }

  async search(text) {
    await this.type("Search", text);
    await this.keys("Enter");
  }

  /** Waits until `read` gives what is expected. */
  async until(read, expected) {
    for (let tries = 0; tries < 300 && JSON.stringify(await read()) !== JSON.stringify(expected); tries++) {
      await this.page.waitForTimeout(50);
    }
    assert.deepEqual(await read(), expected);
  }

  async download(click) {
    const [download] = await Promise.all([this.page.waitForEvent("download"), click()]);
    return download.path();
  }

  /** Requires that the screen fits a phone, and in Chromium that axe finds nothing serious, by day and by night. */
  async look(name) {
    const { page } = this;
    await page.waitForFunction(() => !document.querySelector(".loading"));
    for (const [viewport, colorScheme, suffix] of [
      [DESKTOP, "light", ""],
      [PHONE, "dark", "-phone"],
    ]) {
      await page.setViewportSize(viewport);
      if (!isFirefox) await page.emulateMedia({ colorScheme });
      await page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve))));
      if (process.env.BATCHVAULT_SCREENSHOTS) {
        await page.waitForTimeout(400);
        await page.screenshot({ path: `${process.env.BATCHVAULT_SCREENSHOTS}/${name}${suffix}.png` });
      }
      const isTooWide = (element) => element.scrollWidth > element.clientWidth;
      assert.ok(!(await page.locator("html, dialog").last().evaluate(isTooWide)), `${name}${suffix} scrolls sideways`);
      if (!isFirefox) assert.deepEqual(await this.#seriousViolations(), [], name + suffix);
    }
    await page.setViewportSize(DESKTOP);
    if (!isFirefox) await page.emulateMedia({ colorScheme: "light" });
  }

  async #seriousViolations() {
    if (!(await this.page.evaluate(() => "axe" in globalThis))) await this.page.evaluate(axe.source);
    const { violations } = await this.page.evaluate(() =>
      globalThis.axe.run({ resultTypes: ["violations"], preload: false }),
    );
    const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
    return serious.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
  }
}
