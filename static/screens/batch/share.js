// Getting files out: a signed link, or a zip or a PDF of a selection.

import { batchPath, getBlob, query, send } from "../../core/api.js";
import { DAY, time } from "../../core/format.js";
import { html } from "../../core/ui.js";
import { Copyable, Field } from "../../parts/controls.js";
import { ask, tell } from "../../parts/dialog.js";

/** Proxies commonly refuse a longer request line. */
const LONGEST_URL = 6000;
const LIFETIMES = [
  [3600, "1 hour"],
  [DAY, "1 day"],
  [7 * DAY, "7 days"],
];

/** `route` is `archive` or `pdf`. */
export const wholeBatchUrl = (batch, route) =>
  `${batchPath(batch)}/${route}${query({ version: batch.version, names: route === "archive" && "portable" })}`;

export async function downloadSome(batch, files, route) {
  const names = files.map((file) => file.name);
  const whole = wholeBatchUrl(batch, route);
  let href = names.length === batch.files.length ? whole : whole + query({ name: names }).replace("?", "&");
  if (href.length > LONGEST_URL) {
    href = URL.createObjectURL(await getBlob(whole, { names }));
    setTimeout(() => URL.revokeObjectURL(href), 600_000);
  }
  const download = `${batch.batch}.${route === "pdf" ? "pdf" : "zip"}`;
  Object.assign(document.createElement("a"), { href, download }).click();
}

export async function makeLink(batch, name) {
  const body = html`
    <p>Anyone who has the link can download ${name ?? "the whole batch"} as it is in version ${batch.version}.</p>
    <${Field} label="It works for" name="lifetime" options=${LIFETIMES} />`;
  const submit = async ({ lifetime }) => {
    const json = { name, version: batch.version, expires_in: Number(lifetime) };
    const made = await send("POST", `${batchPath(batch)}/links`, { json });
    return { ...made, isCutShort: new Date(made.expires_at) - Date.now() < (lifetime - 300) * 1000 };
  };
  const made = await ask({ title: "Share a link", body, confirm: "Make link", submit });
  if (!made) return;
  const why = made.isCutShort ? ", which is sooner than you chose, because your own access ends then" : "";
  await tell(
    "The link is ready",
    html`
    <${Copyable} label="Link" value=${made.url} />
    <p>
      It expires on <strong>${time(made.expires_at)}</strong>${why}. It stops earlier if your access is withdrawn.
    </p>`,
  );
}
