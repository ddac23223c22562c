// Keeping one's place, by keyboard and in long lists. The collection `claims` has a batch `wide` of 10,000 files, and
// the collection `many` has thousands of batches, B00000 and on.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { DESKTOP, PHONE, User, api, store, unpacked } from "./harness.mjs";

const user = await User.withToken();
const { page } = user;
const { batch_count: total } = await api("GET", "/collections/many");
const lastId = `B${String(total - 1).padStart(5, "0")}`;
const scrolled = () => page.evaluate(() => Math.round(scrollY));
const elements = () => page.evaluate(() => document.querySelectorAll("*").length);

test("the keyboard walks into newly loaded rows, and Back returns to the same rows, position and focus", async () => {
  await user.visit("#/many?order=id");
  await user.see(`${total.toLocaleString("en")} batches`);
  await user.link("B00000").focus();
  for (let row = 1; row <= 130; row++) {
    await user.keys(row < 70 ? "ArrowDown" : "Tab");
    await user.until(user.focused, `B${String(row).padStart(5, "0")}`);
  }
  const position = await scrolled();
  await user.keys("Enter");
  await user.see("Version 1");
  const searches = [];
  page.on("request", (request) => request.url().includes("/batches?") && searches.push(request.url()));
  await page.goBack();
  await user.until(user.focused, "B00130");
  assert.deepEqual([await scrolled(), searches], [position, []]);
});

test("Back shows what was changed meanwhile, and a selection spans two searches by name", async () => {
  await store("/collections/few/batches/A", { "hall.txt": "1", "roof.txt": "2" });
  await user.visit("#/few");
  await user.follow("A");
  await user.field("Select hall.txt").click();
  await user.type("Find by name", "roof");
  await user.field("Select roof.txt").click();
  await user.press("Remove");
  await user.see("Remove 2 files?");
  await user.answer("Remove");
  await user.see("This version has no files");
  await page.goBack();
  await user.until(() => user.texts("td.figure"), ["0", "0 B"]);
  await page.goBack();
  await user.see(`${total.toLocaleString("en")} batches`);
});

test("the list scrolls to its end with a bounded number of elements, on a phone too", async () => {
  while ((await page.locator("table").getAttribute("aria-rowcount")) !== String(total + 1)) {
    await page.evaluate(() => scrollTo(0, document.body.scrollHeight));
    assert.ok((await elements()) < 600);
  }
  await page.evaluate(() => scrollTo(0, 0));
  await user.link("B00001").focus();
  await page.evaluate(() => scrollTo(0, document.body.scrollHeight / 2));
  await user.seeNo("B00001");
  await user.keys("ArrowDown");
  await user.until(user.focused, "B00002");
  await user.keys("End");
  await user.until(user.focused, lastId);
  await page.setViewportSize(PHONE);
  await page.evaluate(() => scrollTo(0, document.body.scrollHeight));
  await user.see(lastId);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), PHONE.width);
  await page.setViewportSize(DESKTOP);
});

test("a gallery of 10,000 files holds only the tiles near the screen, and keeps its place over a change", async () => {
  await user.visit("#/claims/wide");
  await page.getByTitle("p0.txt").focus();
  await user.keys("End", "ArrowLeft");
  await user.until(user.focused, "p9998.txt");
  assert.ok((await elements()) < 600);
  await user.keys("PageUp", "PageUp", "Space");
  const [position, name] = [await scrolled(), await user.focused()];
  await user.press("Edit attributes");
  await user.type("Name", "seen");
  await user.type("Value", "yes");
  await user.answer("Save");
  await user.see("Version 2");
  assert.equal(await scrolled(), position);
  assert.ok(await user.field(`Select ${name}`).isChecked());
  await page.getByTitle(name).click();
  await page.goBack();
  await user.until(user.focused, name);
  assert.equal(await scrolled(), position);
});

test("a large selection downloads as a small one does, and the timeline counts a large change", async () => {
  await user.press("Clear");
  await user.press("Select all");
  await page.evaluate(() => scrollTo(0, 0));
  await user.field("Select p0.txt").uncheck();
  const names = unpacked(await user.download(() => user.press("Download as zip")));
  assert.deepEqual([names.length, names[0]], [9999, "p1.txt"]);
  await user.follow("Versions");
  await user.see("Added 10,000 files");
  await user.see("and 9,995 more");
  await user.follow("Audit trail");
  await user.see(/added 10,000 files \(.* and 9,995 more\)/);
});

test("in the viewer, the arrows pass a video, a rotation lasts over pages, and an upload stays in sight", async () => {
  const sources = { "a.tif": "fax-g4.tif", "b.webm": "clip.webm", "c.jpg": "plain.jpg" };
  await store(
    "/collections/claims/batches/mixed",
    Object.fromEntries(Object.entries(sources).map(([name, source]) => [name, readFileSync(source)])),
  );
  await user.visit("#/claims/mixed");
  const held = [];
  await page.route("**/uploads/*", (route) => held.push(route));
  await user.choose("plain.png");
  await page.getByTitle("a.tif").click();
  await page.locator(".canvas").waitFor();
  await user.keys("r", "ArrowDown");
  await user.until(() => page.locator('.canvas img[src*="page=2"]').evaluate((image) => image.style.rotate), "90deg");
  await user.keys("ArrowRight");
  const seek = (video) =>
    new Promise((resolve) => {
      video.onseeked = () => resolve(video.currentTime);
      video.currentTime = 3;
    });
  assert.equal(await page.locator("video").evaluate(seek), 3);
  await user.keys("Shift+ArrowLeft");
  assert.equal(await page.locator("video").evaluate((video) => video.currentTime), 0);
  await user.look("video");
  await page.locator("video").focus();
  await user.keys("ArrowRight");
  await page.locator('.canvas img[src*="c.jpg"]').waitFor();
  await user.press("Cancel");
  await user.until(() => held.length, 2);
  await held[1].continue();
  await user.see("The upload was cancelled");
});

test("a batch is opened, changed and deleted by keyboard alone", async () => {
  const tabTo = async (name) => {
    for (let presses = 0; (await user.focused()).trim() !== name; presses++) {
      assert.ok(presses < 60, `Tab never reaches ${name}`);
      await user.keys("Tab");
    }
  };
  await user.visit("#/claims");
  await user.see("2 batches");
  await user.until(() => page.evaluate(() => document.activeElement.name), "q");
  await page.keyboard.type("MIX\n");
  await user.seeNo("wide");
  await user.see("mixed");
  await tabTo("mixed");
  await user.keys("Enter");
  await user.see("Version 1");
  await tabTo("a.tif");
  await user.keys("Space", "ArrowRight", "ArrowRight", "Shift+Space");
  await user.see("3 selected");
  await tabTo("Delete");
  await user.keys("Enter");
  await tabTo("Delete batch");
  await user.keys("Enter");
  await user.see("Deleted mixed.");
  await tabTo("Undo");
  await user.keys("Enter");
  await user.see("Restored mixed");
  assert.equal((await api("GET", "/collections/claims/batches/mixed")).file_count, 3);
});
