// What must not lose or leak anything, and what must not end in a dead end.

import assert from "node:assert/strict";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { afterEach, test } from "node:test";
import { User, api, namesIn, server, statusOf, store, textOf, token, tokenFor } from "./harness.mjs";

const C = "/collections/safety";
await api("PUT", C, { keep_versions: 20 });
const user = await User.withToken();
const { page } = user;
afterEach(() => page.unrouteAll({ behavior: "ignoreErrors" }));

const storedBytes = async () => (await api("GET", C)).stored_bytes;

async function open(id, files = { "a.txt": "a" }, change = {}) {
  await store(`${C}/batches/${id}`, files, change);
  await user.visit(`#/safety/${id}`);
  await page.getByRole("heading", { name: id }).waitFor();
  return `${C}/batches/${id}`;
}

/** Uploads a file, and resolves to the request that would store it, which waits for the test. */
async function interceptedUpload(batch, name) {
  const held = [];
  await page.route(`**${batch}`, (route) =>
    route.request().method() === "PATCH" && !held.length ? held.push(route) : route.fallback(),
  );
  writeFileSync(name, name);
  await user.choose(name);
  await user.until(() => held.length, 1);
  return held[0];
}

test("a cancel during “Storing…” stores nothing, or says that it came too late", async () => {
  const batch = await open("cancel");
  const before = await storedBytes();
  let write = await interceptedUpload(batch, "b.txt");
  await user.see("Storing…");
  await user.press("Cancel");
  await user.until(storedBytes, before);
  await write.continue();
  await user.see("The upload was cancelled, and nothing was stored.");
  assert.deepEqual(await namesIn(batch), ["a.txt"]);

  write = await interceptedUpload(batch, "c.txt");
  const response = await write.fetch();
  await user.press("Cancel");
  await write.fulfill({ response });
  await user.see("It was too late to cancel");
  assert.deepEqual(await namesIn(batch), ["a.txt", "c.txt"]);
});

test("a lost reply stores the files once, after a retry and after a reload", async () => {
  const batch = await open("lost");
  let write = await interceptedUpload(batch, "a.txt");
  await write.fetch();
  await write.abort();
  await user.see("had already stored 1 file in lost");
  assert.deepEqual(await namesIn(batch), ["a (2).txt", "a.txt"]);

  write = await interceptedUpload(batch, "kept.txt");
  await write.fetch();
  page.once("dialog", (leaving) => leaving.accept());
  await page.reload();
  await user.choose("kept.txt");
  await user.see("had already stored 1 file in lost");
  assert.deepEqual(await namesIn(batch), ["a (2).txt", "a.txt", "kept.txt"]);
});

test("a lost reply that is followed by a failure is not taken for a refusal", async () => {
  const batch = await open("doubt");
  const write = await interceptedUpload(batch, "b.txt");
  await write.fetch();
  await page.route("**?columns=", (route) => route.fulfill({ status: 500 }), { times: 1 });
  await write.abort();
  await user.see("The upload to doubt is not confirmed");
  await user.press("Try again");
  await user.see("had already stored 1 file in doubt");
});

test("an upload outwaits a long break, and a cancel during one gives the quota back afterwards", async () => {
  const batch = await open("away");
  const patient = await User.withToken(token, "#/safety/away");
  await patient.page.clock.install();
  const breakOff = async (name, step = "**/uploads/*") => {
    const cut = (route) => patient.context.setOffline(true).then(() => route.abort());
    await patient.page.route(step, cut, { times: 1 });
    writeFileSync(name, name);
    await patient.choose(name);
    await patient.see("Waiting for the server…");
  };
  await breakOff("late.txt");
  for (let minutes = 0; minutes < 10; minutes++) {
    await patient.page.clock.runFor(60_000);
    await patient.page.waitForTimeout(100);
  }
  await patient.context.setOffline(false);
  await patient.see("Stored 1 file in away.");

  const before = await storedBytes();
  await breakOff("unwanted.txt");
  await patient.press("Cancel");
  await patient.see("The upload was cancelled");
  await patient.context.setOffline(false);
  await patient.until(storedBytes, before);

  await patient.page.reload();
  await breakOff("unstored.txt", "**?columns=");
  await patient.press("Cancel");
  await patient.context.setOffline(false);
  await patient.see("The upload was cancelled");
  assert.deepEqual(await namesIn(batch), ["a.txt", "late.txt"]);
  await patient.context.close();
});

test("an upload goes on over a colleague's change, and replaces nothing of theirs", async () => {
  const batch = await open("busy");
  const write = await interceptedUpload(batch, "b.txt");
  await store(batch, { "b.txt": "theirs" });
  await write.continue();
  await user.see("Stored 1 file in busy. 1 name had to be numbered.");
  assert.deepEqual(
    [await textOf(`${batch}/files/b.txt`), await textOf(`${batch}/files/b (2).txt`)],
    ["theirs", "b.txt"],
  );
});

test("a folder of small files resumes after a break, without its litter, and a cancel gives the quota back", async () => {
  const batch = await open("folder");
  mkdirSync("scans/inner", { recursive: true });
  for (let number = 0; number < 1100; number++) writeFileSync(`scans/inner/p${number}.txt`, `page ${number}`);
  for (const litter of ["Icon\r", ".DS_Store", "._p1.txt"]) writeFileSync(`scans/${litter}`, "litter");
  writeFileSync("scans/video.bin", Buffer.alloc(20 * 2 ** 20, 7));
  const before = await storedBytes();
  const sent = [];
  let stopAt;
  await page.route("**/uploads/*", (route) => {
    if (
      route.request().method() !== "PATCH" ||
      sent.push(route.request().headers()["upload-offset"] / 2 ** 20) !== stopAt
    )
      route.continue();
  });
  const sendUntil = async (piece) => {
    [sent.length, stopAt] = [0, piece];
    await user.chooseFolder("scans");
    await user.until(() => sent.length, piece);
  };
  await sendUntil(2);
  await user.look("uploading");
  await user.press("Cancel");
  await user.until(storedBytes, before);
  await sendUntil(4);
  page.once("dialog", (leaving) => leaving.accept());
  await page.reload();
  await user.chooseFolder("scans");
  await user.see("Stored 1,101 files in folder.");
  assert.deepEqual(sent, [0, 0, 0, 16, 16]);
  assert.equal(await textOf(`${batch}/files/scans/inner/p1077.txt`), "page 1077");
});

test("a double click sets no hold, and a release says that the batch will expire", async () => {
  const batch = await open("held");
  await user.button("Hold").dblclick();
  await user.type("Name of the hold", "audit-7");
  await user.button("Set the hold", user.dialog).dblclick();
  await user.see("On hold: audit-7");
  const { version, holds } = await api("PATCH", batch, { expires_at: new Date(Date.now() + 1000) });
  assert.deepEqual([version, holds.length], [3, 1]);
  await page.waitForTimeout(1100);
  await user.follow("Records");
  await user.press("Release audit-7");
  await user.see("has passed, so it goes to the trash at once");
  await user.answer("Cancel");
  assert.equal(await statusOf(batch), 200);
});

test("a release in the trash says that the live batch of that id will expire", async () => {
  const batch = `${C}/batches/twice`;
  await store(batch, { "a.txt": "old" });
  await api("DELETE", batch);
  await store(batch, { "a.txt": "new" });
  await api("POST", `${C}/holds/both`, { reason: "r", batches: ["twice"] });
  await user.visit("#/safety?tab=trash&id=twice");
  await user.press("Release both");
  await user.see("This releases the live batch twice too.");
  await api("PATCH", batch, { expires_at: new Date(Date.now() + 1000) });
  await page.waitForTimeout(1100);
  await user.answer("Release", "has passed, so it goes to the trash at once");
  await user.answer("Cancel");
  assert.equal(await statusOf(batch), 200);
});

test("removing a file tells of pruning", async () => {
  await open("thinned");
  await page.getByTitle("a.txt").click();
  await user.press("Remove");
  await user.see("This collection keeps 20 versions");
  await user.answer("Cancel");
});

test("1250.50 stays as it is, and Enter saves", async () => {
  const batch = await open("digits", undefined, '{"attributes": {"amount": 1250.50, "list": [1.10]}}');
  assert.deepEqual(await user.texts(".side dd"), ["1250.50", "[1.10]"]);
  await user.press("Edit");
  await user.dialog.getByLabel("Value").first().fill("1300.00");
  await user.type("Name", "status");
  await user.type("Value", "open");
  await user.keys("Enter");
  await user.see("Version 2");
  assert.ok((await textOf(batch)).includes('"attributes":{"amount":1300.00,"list":[1.10],"status":"open"}'));
  await user.follow("Versions");
  await user.see("amount: 1250.50 → 1300.00");
});

test("an edit goes on over another attribute's change, and asks about a change of the same", async () => {
  const batch = await open("edited", undefined, { attributes: { status: "open" } });
  for (const [theirs, mine] of [
    [{ owner: "Kim" }, "paid"],
    [{ status: "denied" }, "closed"],
  ]) {
    await user.press("Edit");
    await api("PATCH", batch, { attributes: theirs });
    await user.dialog.getByRole("group", { name: "status" }).getByLabel("Value").fill(mine);
    if (theirs.status)
      await user.answer("Save", "Someone has meanwhile set status to “denied”, and you have “closed”.");
    await user.answer(theirs.status ? "Save mine anyway" : "Save");
    await user.until(() => user.texts(".side dd"), ["Kim", mine]);
  }
});

test("a restore stops at a colleague's change, and tells of pruning", async () => {
  const batch = await open("restored");
  await store(batch, { "b.txt": "b" });
  await user.follow("Versions");
  await user.press("Restore version 1");
  await user.see("This collection keeps 20 versions");
  await store(batch, { "c.txt": "c" });
  await user.answer("Restore", "it is now at version 3");
  assert.deepEqual(await namesIn(batch), ["a.txt", "b.txt", "c.txt"]);
  await user.answer("Restore anyway");
  assert.deepEqual(await namesIn(batch), ["a.txt"]);
});

test("a question about a loss asks again where a colleague has changed what would be lost", async () => {
  const batch = `${C}/batches/raced`;
  await store(batch, { "a.txt": "a" });
  await api("DELETE", batch);
  await user.visit("#/safety/raced?tab=records");
  await user.press("Purge the batch");
  await user.type("Type the id to confirm", "raced");
  await store(batch, { "old.txt": "first" });
  await user.answer("Purge", "Something has changed meanwhile");
  await user.see("1 file (5 B) of the current version");
  await user.keys("Escape");
  await user.dialog.waitFor({ state: "detached" });

  await api("PATCH", batch, { rename: { "old.txt": "new.txt" } });
  await api("DELETE", `${batch}/files/new.txt`);
  await page.reload();
  await user.press("Purge a file");
  await user.type("File name", "../../held");
  await user.answer("Continue");
  await user.see("A file's name has no part that is . or ..");
  await user.press("Purge a file");
  await user.type("File name", "new.txt");
  await user.answer("Continue");
  await user.see("under its earlier names: old.txt");
  await store(batch, { "new.txt": "second" });
  await user.answer("Purge", "2 contents that it has had, 11 B in all");
  await user.answer("Cancel");
  assert.equal(await textOf(`${batch}/files/new.txt`), "second");

  await user.press("Delete");
  await user.see("to the trash, where");
  await api("PATCH", C, { trash_seconds: 0 });
  await user.answer("Delete batch", "This collection keeps no trash");
  await user.answer("Cancel");
  await api("PATCH", C, { trash_seconds: 86_400 });
});

test("an annotation follows its file's content, and an edit stops at a colleague's", async () => {
  const path = `${await open("noted")}/annotations/note/a.txt`;
  await api("PUT", path, { text: "first" });
  await page.getByTitle("a.txt").click();
  await user.press("Edit the annotation note");
  await user.type("Words, or a JSON object", "mine");
  await api("PUT", path, { text: "theirs" });
  await user.answer("Save", "theirs");
  assert.deepEqual(await api("GET", path), { text: "theirs" });
  await user.answer("Save");
  await user.see("mine");
  await store(`${C}/batches/noted`, { "a.txt": "other" });
  await user.press("Rename");
  await user.answer("Rename");
  await user.seeNo("mine");
});

test("the upload screen takes a missing attribute afterwards, and carries none over to the next batch", async () => {
  await api("PUT", "/collections/typed", { attributes: { amount: { type: "number", required: true } } });
  await store("/collections/typed/batches/OLD", { "a.txt": "a" }, { attributes: { amount: 1 } });
  await user.visit("#/typed?tab=upload");
  await user.type("Batch id", "old");
  await user.see("Did you mean OLD?");
  await user.type("Batch id", "NEW");
  await user.choose("plain.png");
  await user.press("Correct the attributes");
  await user.type("Name", "amount");
  await user.type("Value", " 300 ");
  await user.answer("Store");
  await user.see("Stored from here");
  await user.type("Batch id", "OLD");
  const amount = page.getByRole("group", { name: "amount" }).getByLabel("Value");
  await amount.fill("1");
  await user.choose({ name: ".DS_Store", mimeType: "text/plain", buffer: Buffer.from("litter") });
  await user.see("There are no files in that.");
  assert.equal(await amount.inputValue(), "1");
  await amount.fill("2");
  await user.choose("plain.png");
  await user.see("amount: 1 → 2");
  await user.answer("Replace and upload");
  await user.see("Stored 1 file in OLD.");
  assert.equal(await amount.inputValue(), "");
  const { items } = await api("GET", "/collections/typed/batches");
  assert.deepEqual(
    items.map(({ attributes }) => attributes.amount),
    [300, 2],
  );
});

test("the same files from two tabs at once are stored once", async () => {
  const batch = await open("twice");
  const write = await interceptedUpload(batch, "b.txt");
  const other = await User.open(user.context);
  await other.page.goto(page.url());
  await other.choose("b.txt");
  await other.see("Stored 1 file in twice.");
  await other.page.close();
  await write.continue();
  await user.see(/[Ss]tored 1 file in twice/);
  assert.deepEqual(await namesIn(batch), ["a.txt", "b.txt"]);
});

test("an upload that waits for the server does not go on under the next person's name", async () => {
  const batch = await open("handover");
  const first = await User.withToken(await tokenFor("first", ["read", "write"]), "#/safety/handover");
  const second = await tokenFor("second", ["read", "write"]);
  const held = [];
  await first.page.route("**/uploads/*", (route) => (held.length ? route.continue() : held.push(route)));
  await first.choose("plain.png");
  await first.until(() => held.length, 1);
  await first.press("Sign out");
  await first.type("Token", second);
  await first.keys("Enter");
  await first.see("Version 1");
  await held[0].abort();
  // The first retry would come after a second.
  await first.page.waitForTimeout(3000);
  assert.deepEqual(await namesIn(batch), ["a.txt"]);
  await first.context.close();
});

test("the trail has a deleted collection, and tokens in words", async () => {
  await api("PUT", "/collections/gone");
  await api("DELETE", "/collections/gone");
  await api("GET", "/collections/gone/events");
  await tokenFor("worded", ["read", "audit"]);
  await user.visit("#/?tab=audit");
  await user.see("deleted the collection");
  await user.see("created the token worded, with read and audit in all collections.");
});

test("a search finds a value however it is typed", async () => {
  await open("CL-1881", undefined, {
    attributes: { policy: "P-1881", "Loss date": "2026-03-01", amount: 5000, insured: "O'Brien" },
  });
  await store(`${C}/batches/other`, { "a.txt": "a" }, { attributes: { policy: "Q-7", amount: 7 } });
  const spellings = [
    "P-1881",
    " p-1881 ",
    "cl-18",
    "policy: P-1881",
    '"P-1881"',
    "Policy = “p-1881”",
    "POLICY:'P-1881'",
    "Ｐ－１８８１",
    "policy＝P-1881；amount＞＝５０００",
    "amount ≥ 5000 policy:p-1881",
    "loss date: 2026-03-01, amount: 5000",
    "P-18 amount=>100",
    "policy: P‑1881 and amount: $5,000.00",
    "policy: P-1881; amount < 1,00,000",
    "loss date: 2026-03",
    "o’brien",
  ];
  for (const typed of spellings) {
    await user.visit(`#/safety?q=${encodeURIComponent(typed)}`);
    await user.until(
      async () => [await user.field("Search").inputValue(), ...(await user.texts("td.main a"))],
      [typed, "CL-1881"],
    );
  }
  await user.search("polcy=P-1881");
  await user.see("No batch has an attribute named polcy.");
  await user.look("no-match");
  await user.search("amount > 5k");
  await user.see("write 5000.50");
});

test("a lost network and an ended session say so, and do not look like a broken file", async () => {
  const pictures = Object.fromEntries(["1", "2", "3"].map((name) => [`${name}.jpg`, readFileSync("plain.jpg")]));
  await store(`${C}/batches/shown`, pictures);
  const reader = await User.withToken(await tokenFor("reader", ["read"]), "#/safety/shown?file=1.jpg");
  await reader.page.locator(".canvas").waitFor();
  await reader.context.setOffline(true);
  await reader.keys("ArrowRight");
  await reader.see("No connection");
  await reader.look("offline");
  await reader.context.setOffline(false);
  await reader.page.locator('.canvas:visible img[src*="2.jpg"]').waitFor();
  await api("DELETE", "/sessions?actor=reader");
  await reader.keys("ArrowRight");
  await reader.see("Your session has ended.");
  assert.equal(await reader.page.locator("main img").count(), 0);
  await reader.context.close();
});

test("a link's dialog says when it really ends, and a dead link is a page", async () => {
  const expires_at = new Date(Date.now() + 7_200_000);
  const sharer = await User.withToken(await tokenFor("sharer", ["read"], { expires_at }), "#/safety/shown");
  await sharer.press("Share a link");
  await sharer.pick("It works for", "7 days");
  await sharer.answer("Make link");
  const when = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  await sharer.see(`It expires on ${await sharer.page.evaluate(when, expires_at)}, which is sooner than you chose`);
  const url = await sharer.field("Link").inputValue();
  await api("DELETE", "/tokens/sharer");
  assert.equal((await sharer.page.goto(url)).status(), 401);
  await sharer.see("This link no longer works");
  await sharer.look("dead-link");
  await sharer.context.close();
});

test("Swagger UI stores nothing with its defaults, and takes an id with a slash and several files", async () => {
  const developer = await User.open();
  const { page } = developer;
  await page.goto(`${server}/docs`);
  await page.getByRole("button", { name: "Authorize", exact: true }).click();
  await page.locator(".modal-ux input").fill(token);
  await page.locator(".modal-ux .authorize").click();
  await page.locator(".modal-ux .btn-done").click();
  const operation = page.locator("#operations-batches-add_files");
  const execute = () => developer.button("Execute", operation).click();
  await operation.locator(".opblock-summary-control").click();
  await operation.locator("[data-param-name=collection] input").fill("safety");
  await execute();
  await operation.locator(".validation-errors, .live-responses-table").first().waitFor();
  assert.equal(await statusOf(`${C}/batches/CL-2026-0042`), 404);
  assert.doesNotMatch(await operation.textContent(), /%2F/);
  await operation.locator("[data-param-name=batch] input").fill("2026/7");
  for (const [position, name] of ["plain.jpg", "plain.png"].entries()) {
    await operation.locator("[data-property-name=files] .json-schema-form-item-add").click();
    await operation.locator("input[type=file]").nth(position).setInputFiles(name);
  }
  await execute();
  await developer.until(() => statusOf(`${C}/batches/2026%2F7`), 200);
  const { files, attributes } = await api("GET", `${C}/batches/2026%2F7`);
  assert.deepEqual([files.map((file) => file.content_type), attributes], [["image/jpeg", "image/png"], {}]);
  await developer.context.close();
});

test("signing out empties the other tabs, and a wrong token is refused", async () => {
  const other = await User.open(user.context);
  await other.page.goto(`${server}/#/safety/shown?file=1.jpg`);
  await other.page.locator(".canvas").waitFor();
  await user.press("Sign out");
  await other.see("You are signed out.");
  assert.deepEqual([await other.page.locator("main img").count(), await other.page.title()], [0, "batchvault"]);
  await other.type("Token", "wrong");
  await other.keys("Enter");
  await other.see("The token is unknown");
});
