// The main job of each screen, in a folder of pictures.sh's files. With an identity provider, people sign in there.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { MARKUP, User, api, namesIn, statusOf, store, textOf, tokenFor, unpacked } from "./harness.mjs";

const hasProvider = Boolean(process.env.BATCHVAULT_OIDC_ISSUER);
if (hasProvider) await import("./provider.mjs");

async function signIn(name, rights, hash) {
  if (!hasProvider) return User.withToken(await tokenFor(name, rights), hash);
  await api("PUT", `/roles/${name}s`, { collections: ["*"], rights });
  const user = await User.withProvider(`${name}:${name}s`, hash);
  await user.button("Sign out").waitFor();
  return user;
}

const C = "/collections/claims";
const B = `${C}/batches/2026%2FA%201`;
const user = await signIn("manager", ["admin"]);
const { page } = user;
const tiles = () => user.texts(".tile .name");
const results = () => user.texts("td.main a");
const shown = (selector) => page.waitForFunction((it) => document.querySelector(it)?.naturalWidth > 0, selector);

test("an administrator makes a collection, whose screens are empty, and sets its policy", async () => {
  await user.see("No collections yet");
  await user.look("collections-empty");
  await user.press("New collection");
  await user.type("Name", "claims");
  await user.answer("Create");
  const empty = {
    Batches: "No batches yet",
    Files: "No file matches",
    Holds: "No hold is in force",
    Trash: "The trash is empty",
  };
  for (const [tab, text] of Object.entries(empty)) {
    await user.follow(tab);
    await user.see(text);
    await user.look(`${tab.toLowerCase()}-empty`);
  }
  await user.follow("Policy");
  await user.type("The trash keeps batches for (days)", "30");
  await user.type("Quota (GB)", "2.5");
  await user.type("Attribute", "amount");
  await user.pick("Type", "number");
  await user.look("policy");
  await user.press("Save the policy");
  await user.see("The trash will keep batches for 30 days.");
  await user.answer("Change it");
  const { trash_seconds, quota_bytes, attributes } = await api("GET", C);
  assert.deepEqual([trash_seconds, quota_bytes, attributes.amount.type], [30 * 86_400, 2.5e9, "number"]);
});

test("chosen and dropped files make a batch in natural order, with repeated names numbered", async () => {
  await user.press("New batch");
  await user.type("Batch id", "2026/A 1");
  await user.answer("Continue");
  await user.see("There is no such batch");
  await user.look("batch-empty");
  execFileSync("qpdf", ["--empty", "--pages", "plain.pdf", "plain.pdf", "--", "twice.pdf"]);
  const sources = {
    "p10.jpg": "plain.jpg",
    "p2.jpg": "turned-6.jpg",
    "scan.tif": "fax-g4.tif",
    "walk.webm": "clip.webm",
    "terms.pdf": "twice.pdf",
    [MARKUP]: "plain.png",
  };
  for (const [name, source] of Object.entries(sources)) writeFileSync(name, readFileSync(source));
  await user.choose(Object.keys(sources).map((name) => `${process.cwd()}/${name}`));
  await user.see("Version 1");
  await page.evaluate(() => {
    const dataTransfer = new DataTransfer();
    for (const text of ["one", "two"]) dataTransfer.items.add(new File([text], "p2.jpg"));
    dispatchEvent(new DragEvent("drop", { dataTransfer }));
  });
  await user.see("Version 2");
  assert.deepEqual(await tiles(), [
    MARKUP,
    "p2 (2).jpg",
    "p2 (3).jpg",
    "p2.jpg",
    "p10.jpg",
    "scan.tif",
    "terms.pdf",
    "walk.webm",
  ]);
  await user.until(
    () => page.locator(".tile img").evaluateAll((all) => all.filter((image) => image.naturalWidth).length),
    6,
  );
  assert.equal(await textOf(`${B}/files/p2 (3).jpg`), "two");
});

test("attributes keep their markup as text and their numbers whole", async () => {
  await user.press("Edit");
  await user.type("Name", MARKUP);
  await user.type("Value", MARKUP);
  await user.button("Add another", user.dialog).click();
  await page.keyboard.type("account");
  await user.type("Value", "62220212345678901234");
  await user.pick("Kind", "Number");
  await user.look("attributes");
  await user.answer("Save");
  await user.see("Version 3");
  assert.deepEqual(await user.texts(".side dd"), [MARKUP, "62220212345678901234"]);
  await user.look("batch");
});

test("the viewer zooms, turns the pages of a TIFF and a PDF, and shows annotations", async () => {
  await api("PUT", `${B}/annotations/ocr/scan.tif`, { text: "Invoice 17" });
  await page.getByTitle("p10.jpg").click();
  await shown(".canvas img");
  const width = async () => (await page.locator(".canvas").boundingBox()).width;
  await page.locator(".canvas").waitFor();
  const before = await width();
  await user.keys("+");
  await user.until(async () => (await width()) > before * 1.4, true);
  await user.keys("ArrowRight", "ArrowDown");
  await user.see("Invoice 17");
  await page.reload();
  await shown('.canvas img[src*="scan.tif"][src*="page=2"]');
  await user.look("viewer");
  await user.keys("ArrowRight");
  await shown('.canvas img[src*="terms.pdf"]');
  await user.press("Next page");
  await shown('.canvas img[src*="terms.pdf"][src*="page=2"]');
  await user.keys("Escape");
  await user.until(user.focused, "terms.pdf");
});

test("files are found by name, selected as a range, and downloaded as a zip and as a PDF", async () => {
  await user.type("Find by name", "P2");
  await user.until(tiles, ["p2 (2).jpg", "p2 (3).jpg", "p2.jpg"]);
  await user.type("Find by name", "");
  await user.field("Select p2.jpg").click();
  await user.field("Select scan.tif").click({ modifiers: ["Shift"] });
  await user.see("3 selected");
  await user.look("selection");
  assert.deepEqual(unpacked(await user.download(() => user.press("Download as zip"))), [
    "p10.jpg",
    "p2.jpg",
    "scan.tif",
  ]);
  assert.match(readFileSync(await user.download(() => user.press("Download as PDF")), "latin1"), /^%PDF/);
  await user.press("Clear");
  assert.equal(unpacked(await user.download(() => user.follow("Download all"))).length, 9);
});

test("files are renamed, given attributes, moved, and removed with an undo", async () => {
  await user.field("Select p2 (2).jpg").click();
  await user.press("Rename");
  await user.type("New name", "p2.jpg");
  await user.answer("Rename", "There is already a file p2.jpg.");
  await user.type("New name", "notes/one.txt");
  await user.answer("Rename");
  await user.field("Select notes/one.txt").click();
  await user.press("Edit attributes");
  await user.type("Name", "kind");
  await user.type("Value", "note");
  await user.answer("Save");
  await user.see("Version 5");
  await user.press("Move or copy");
  await user.type("To the batch", "CL-2");
  await user.see("There is no such batch, so this makes a new one.");
  await user.look("move");
  await user.answer("Continue");
  const [moved] = (await api("GET", `${C}/batches/CL-2`)).files;
  assert.deepEqual([moved.name, moved.attributes], ["notes/one.txt", { kind: "note" }]);
  await user.field("Select p2 (3).jpg").click();
  await user.press("Remove");
  await user.answer("Remove");
  await user.see("6 files");
  await user.press("Undo");
  await user.see("Version 8");
  assert.ok((await namesIn(B)).includes("p2 (3).jpg"));
});

test("a link downloads, and the timeline restores a version", async () => {
  await user.press("Share a link");
  await user.answer("Make link");
  assert.equal((await fetch(await user.field("Link").inputValue())).status, 200);
  await user.look("link");
  await user.answer("Done");
  await user.follow("Versions");
  await user.see("p2 (2).jpg → notes/one.txt");
  await user.look("versions");
  await user.follow("View version 1");
  await user.see("You are looking at version 1");
  await user.look("old-version");
  await user.press("Restore this version");
  await user.answer("Restore");
  await user.see("Version 9");
  assert.equal((await tiles()).length, 6);
});

test("a search finds, filters, sorts, counts and exports batches, and finds files", async () => {
  const claims = [
    ["CL-3", "P-1881", 90],
    ["CL-4", "P-1881", 1250.5],
    ["CL-5", "P-1881", 300],
    ["CL-6", "P-18810", 700],
  ];
  for (const [id, policy, amount] of claims)
    await store(`${C}/batches/${id}`, { "a.txt": id }, { attributes: { policy, amount, insured: "=Zoë" } });
  await user.follow("claims");
  await user.follow("Batches");
  await user.see("6 batches");
  await user.look("search");
  await user.search("policy: p-1881");
  await user.until(results, ["CL-5", "CL-4", "CL-3"]);
  await user.press("Add a filter");
  await user.pick("Attribute", "amount");
  await user.pick("Comparison", "is at least");
  await user.type("Value", "100");
  await user.answer("Add");
  await user.until(results, ["CL-5", "CL-4"]);
  await user.see("2 batches");
  await user.follow("amount");
  await page.locator("th[aria-sort=ascending]").getByRole("link").click();
  await user.until(results, ["CL-4", "CL-5"]);
  await user.look("search-filtered");
  const csv = readFileSync(await user.download(() => user.follow("Export as CSV")), "utf8");
  assert.match(csv, /^\ufeffbatch,.*,amount,insured,policy\r\nCL-4,.*,1250.5,'=Zoë,P-1881\r\nCL-5,.*\r\n$/);

  await user.follow("Totals");
  await user.pick("Group by", "policy");
  await user.pick("Add up", "amount");
  await user.press("Search");
  await user.see("1,550.5");
  await user.look("totals");
  await user.follow("Files");
  await user.type("In the batches", "");
  await user.type("File name", "SCAN");
  await user.type("Annotation", "invoice");
  await user.keys("Enter");
  await user.until(results, ["scan.tif"]);
  await user.look("files");
  await user.follow("scan.tif");
  await shown(".canvas img");
  await user.keys("Escape");
});

test("all results of a search are held with a reason, and released", async () => {
  await user.visit("#/claims?q=policy%3DP-1881");
  await user.press("Hold all results");
  await user.type("Name of the hold", "smith-v-acme");
  await user.type("Reason", "Case 42");
  await user.look("hold");
  await user.answer("Set the hold");
  await user.until(() => user.texts("td .badge"), Array(3).fill("On hold"));
  await user.follow("CL-4");
  await user.follow("Records");
  await user.see("Case 42");
  assert.ok(await user.button("Delete").isDisabled());
  await user.look("records");
  await user.visit("#/claims?tab=holds");
  await user.see("smith-v-acme");
  await user.look("holds");
  await user.press("Release smith-v-acme");
  await user.answer("Release");
  await user.see("No hold is in force");
});

test("a retention is set after a warning, and then blocks deleting", async () => {
  await user.visit("#/claims/CL-6?tab=records");
  await user.press("Extend the retention");
  await user.type("Retain until", "2040-06-30");
  await user.answer("Continue");
  await user.see("Not even an administrator can.");
  await user.answer("Retain");
  await user.see(/Retained until .*2040/);
  assert.ok(await user.button("Delete").isDisabled());
});

test("a deleted batch comes back by Undo, and from the trash", async () => {
  for (const way of ["Undo", "Restore CL-3"]) {
    await user.visit("#/claims/CL-3");
    await user.press("Delete");
    await user.see("it can be restored for 30 days");
    await user.answer("Delete batch");
    await user.see("Deleted CL-3.");
    assert.equal(await statusOf(`${C}/batches/CL-3`), 404);
    if (way !== "Undo")
      await user
        .follow("Trash")
        .then(() => user.see("Will be erased"))
        .then(() => user.look("trash"));
    await user.button(way).last().click();
    await user.until(() => statusOf(`${C}/batches/CL-3`), 200);
  }
});

test("a redaction and a purge say what will be lost, and erase that", async () => {
  await store(`${C}/batches/CL-5`, { "a.txt": "again", "b.txt": "b" });
  await user.visit("#/claims/CL-5?tab=records");
  await user.press("Redact");
  await user.field("insured").check();
  await user.see("Every value of insured, on the batch and its files");
  await user.look("redact");
  await user.answer("Redact");
  assert.deepEqual(Object.keys((await api("GET", `${C}/batches/CL-5?version=1`)).attributes), ["amount", "policy"]);
  await user.press("Purge a file");
  await user.type("File name", "a.txt");
  await user.answer("Continue");
  await user.see("2 contents that it has had, 9 B in all");
  await user.answer("Purge");
  await user.see("Version 6");
  await user.press("Purge the batch");
  await user.see("6 versions in all");
  await user.look("purge");
  await user.type("Type the id to confirm", "CL-5");
  await user.answer("Purge");
  assert.deepEqual([await statusOf(`${C}/batches/CL-5`), (await api("GET", `${C}/trash`)).items], [404, []]);
});

test("an auditor with no other right reads the trail of a collection, a purged batch and a person", async () => {
  const auditor = await signIn("auditor", ["audit"]);
  await auditor.follow(/claims/);
  await auditor.see("under the hold smith-v-acme. Reason: “Case 42”");
  assert.deepEqual(await auditor.texts(".tabs a"), []);
  await auditor.look("audit");
  await auditor.follow("CL-5");
  await auditor.see("redacted the values of insured of CL-5");
  await auditor.seeNo("CL-4");
  await auditor.pick("What", "Purged files");
  await auditor.press("Filter");
  await auditor.until(async () => (await auditor.texts(".events li")).length, 1);
  assert.equal(
    readFileSync(await auditor.download(() => auditor.follow("Export as CSV")), "utf8")
      .trim()
      .split("\r\n").length,
    2,
  );
  await auditor.follow(/manager/);
  await auditor.see("signed in");
  await auditor.see("deleted CL-3");
  await auditor.look("audit-of-a-person");
  await auditor.visit("#/?tab=audit&who=AUDIT");
  await auditor.until(
    async () => (await auditor.texts(".events li > :first-child")).map((text) => text.split(" ").slice(-2).join(" ")),
    ["signed in."],
  );
  assert.deepEqual((await api("GET", `${C}/events?action=denied`)).items, []);
  await auditor.context.close();
});

test("someone who may only append uploads, and sees nothing else", async () => {
  const clerk = await signIn("clerk", ["append"]);
  await clerk.follow(/claims/);
  await clerk.type("Batch id", "CL-7");
  await clerk.type("Name", "amount");
  await clerk.type("Value", "12.50");
  await clerk.choose([`${process.cwd()}/plain.jpg`]);
  await clerk.see("Stored from here");
  await clerk.look("upload");
  const { attributes, files } = await api("GET", `${C}/batches/CL-7`);
  assert.deepEqual([attributes, files[0].content_type], [{ amount: 12.5 }, "image/jpeg"]);
  assert.deepEqual((await api("GET", `${C}/events?action=denied`)).items, []);
  await clerk.context.close();
});

test("counters are added to and shown", async () => {
  await user.visit("#/claims?tab=counters&row=CL-4");
  await user.press("Add…");
  await user.type("Counter", "views");
  await user.type("Amount", "9007199254740993");
  await user.answer("Add");
  await user.see("9007199254740993");
  await user.look("counters");
});

test("an administrator manages tokens, roles and sessions", async () => {
  await user.follow("batchvault");
  await user.see("GB used");
  await user.look("collections");
  await user.follow("Tokens");
  await user.press("New token");
  await user.type("Name", "scanner");
  await user.field("claims").check();
  await user.dialog.locator("[value=read]").check();
  await user.look("new-token");
  await user.answer("Create");
  assert.deepEqual((await api("GET", "/session", undefined, await user.field("Secret").inputValue())).rights, ["read"]);
  await user.answer("Done");
  await user.look("tokens");
  await user.press("Revoke scanner");
  await user.answer("Revoke");
  await user.button("Revoke scanner").waitFor({ state: "detached" });

  await user.follow("Roles");
  await user.look("roles-empty");
  await user.press("New role");
  await user.type("Group", "/claims/adjusters");
  await user.field("All, and later ones").check();
  await user.dialog.locator("[value=write]").check();
  await user.answer("Save");
  await user.see("/claims/adjusters");
  assert.deepEqual((await api("GET", "/roles/%2Fclaims%2Fadjusters")).rights, ["write"]);
  await user.look("roles");

  await user.follow("Sessions");
  await page.getByRole("button", { name: /End the session of .*clerk/ }).click();
  await user.answer("End");
  await user.until(async () => (await user.texts("td.main")).length, 2);
  await user.look("sessions");
});

test("the status screen takes a backup, scrubs and sweeps, and a snapshot is taken", async () => {
  await user.follow("Backups");
  await user.see("No snapshots");
  await user.look("backups-empty");
  await user.follow("Status");
  await user.press("Back up now");
  await user.answer("Back up");
  await user.see(/Backup \d is taken/);
  await user.press("Scrub now");
  await user.answer("Scrub");
  await user.see("The scrub has finished");
  await user.answer("Done");
  await user.press("Sweep now");
  await user.answer("Sweep");
  await user.answer("Done");
  await user.see("Batches known to be damaged: 0.");
  await user.look("status");
  await user.follow("Backups");
  await user.press("Take a snapshot");
  await user.type("Name", "q1");
  await user.answer("Take it");
  await user.button("Delete q1").waitFor();
  await user.look("backups");
});

test("signing out leaves nothing in the browser", async () => {
  await user.press("Sign out");
  await user.see("You are signed out.");
  assert.equal(await page.evaluate(() => document.cookie + localStorage.length + sessionStorage.length), "00");
  await user.look("sign-in");
});
