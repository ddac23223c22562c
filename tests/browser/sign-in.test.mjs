// Signs in to the server in BATCHVAULT_URL, which speaks TLS, through a real provider on another site.

import assert from "node:assert/strict";
import { test } from "node:test";
import { User, api, server } from "./harness.mjs";
import "./provider.mjs";

const issuer = process.env.BATCHVAULT_OIDC_ISSUER;

await api("PUT", "/collections/claims/batches/CL-1/files/note.json", { paid: true });
await api("PUT", "/roles/adjusters", { collections: ["claims"], rights: ["read", "write"] });

test("someone signs in, lands where they asked, works under their name, and signs out", async () => {
  const { page } = await User.withProvider("17:adjusters,staff", "#/claims/CL-1");
  await page.getByText("note.json").first().waitFor();
  assert.equal(page.url(), `${server}/#/claims/CL-1`);
  assert.equal(await page.evaluate(() => performance.getEntriesByType("resource")[0].nextHopProtocol), "h2");
  const cookies = await page.context().cookies(`${server}/v1/session`);
  assert.deepEqual(
    cookies.map(({ name, secure, httpOnly }) => [name, secure, httpOnly]),
    [["batchvault_session", true, true]],
  );
  const scan = { name: "scan.bin", mimeType: "application/octet-stream", buffer: Buffer.alloc(20 << 20, 7) };
  await page.locator("input[type=file]:not([webkitdirectory])").setInputFiles(scan);
  await page.locator(".tile .name", { hasText: "scan.bin" }).waitFor();
  const { items } = await api("GET", "/collections/claims/events");
  assert.equal(items[0].actor, `Adjuster 17 <${issuer}#17>`);

  await page.getByRole("button", { name: "Sign out" }).click();
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
  assert.deepEqual((await api("GET", "/sessions")).items, []);
});

test("someone without a role is told their groups, and gets in once one has a role", async () => {
  const user = await User.withProvider("18:interns,<b>staff</b>");
  const { page } = user;
  await page.getByText("You have no role here").waitFor();
  assert.deepEqual(await page.getByRole("listitem").allTextContents(), ["<b>staff</b>", "interns"]);
  await user.look("no-role");
  await api("PUT", "/roles/interns", { collections: ["*"], rights: ["read"] });
  await page.reload();
  await page.getByRole("link", { name: /claims/ }).waitFor();
});

test("a refusal by the provider is a page that leads back", async () => {
  const user = await User.withProvider("");
  const { page } = user;
  await page.getByText("access_denied").waitFor();
  await user.look("sign-in-refused");
  await page.getByRole("link", { name: "Back to batchvault" }).click();
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
  await user.look("sign-in-with-provider");
});

test("a system sends the JWT of its client credentials", async () => {
  const credentials = btoa(`archive:${encodeURIComponent(process.env.BATCHVAULT_OIDC_CLIENT_SECRET)}`);
  const granted = await fetch(`${issuer}/token`, {
    method: "POST",
    headers: { authorization: `Basic ${credentials}` },
    body: new URLSearchParams({ grant_type: "client_credentials", resource: server }),
  });
  const caller = await api("GET", "/session", undefined, (await granted.json()).access_token);
  assert.deepEqual([caller.person.subject, caller.rights], ["archive", ["read", "write"]]);
});
