// Getting files out: a signed link, or a zip of a selection.

import { batchPath, collectionPath, query, send } from "../api.js";
import { ask, field, h, notify } from "../dom.js";

/** Proxies commonly refuse a longer request line. */
const LONGEST_URL = 6000;
const LIFETIMES = { "1 hour": 3600, "1 day": 86_400, "7 days": 604_800 };

export async function copyLink(batch, name) {
  const lifetime = h(
    "select",
    {},
    Object.entries(LIFETIMES).map(([label, value]) => h("option", { value }, label)),
  );
  const warning = h(
    "p",
    {},
    `Anyone who has the link can download ${name ?? "the whole batch"} as it is in version ${batch.version}.`,
  );
  let url;
  const submit = async () => {
    const body = JSON.stringify({ name, version: batch.version, expires_in: Number(lifetime.value) });
    ({ url } = await (await send("POST", `${batchPath(batch)}/links`, { body })).json());
  };
  if (
    !(await ask({
      title: "Copy a link",
      body: [warning, field("It works for", lifetime)],
      confirm: "Make link",
      submit,
    }))
  )
    return;
  // The clipboard is there only on HTTPS and localhost, so the link is shown too.
  const isCopied = await navigator.clipboard?.writeText(url).then(
    () => true,
    () => false,
  );
  const shown = h("input", { value: url, readOnly: true, onfocus: () => shown.select() });
  await ask({ title: isCopied ? "The link is copied" : "Copy this link", body: field("Link", shown), confirm: "Done" });
}

export async function downloadSome(batch, names) {
  const { version } = batch;
  let href = `${batchPath(batch)}/archive${query({ version, names: "portable", name: names.length < batch.files.length && names })}`;
  if (href.length > LONGEST_URL) {
    notify("Preparing the download…");
    const body = JSON.stringify({ items: [{ batch: batch.batch, version, names }], format: "zip" });
    href = URL.createObjectURL(
      await (await send("POST", `${collectionPath(batch.collection)}/multiget?names=portable`, { body })).blob(),
    );
    setTimeout(() => URL.revokeObjectURL(href), 600_000);
  }
  h("a", { href, download: `${batch.batch}.zip` }).click();
}
