// One batch: its heading and actions, and the tab that the URL names.

import { batchPath, change, get, query, send } from "../api.js";
import { ask, button, empty, h, notify } from "../dom.js";
import { count, naturally, size, time } from "../format.js";
import { go, link } from "../routes.js";
import { attributesPanel } from "./attributes.js";
import { gallery } from "./gallery.js";
import { auditTrail, restore, timeline } from "./history.js";
import { copyLink } from "./share.js";
import { uploadZone } from "./upload-zone.js";
import { watchViewer } from "./viewer.js";

function erase(batch) {
  const body = h(
    "p",
    {},
    `This moves ${count(batch.file_count, "file")} and every earlier version to the trash. ` +
      "They are erased when the collection's time for that is up.",
  );
  const submit = async () => {
    await send("DELETE", batchPath(batch), { headers: { "If-Match": `"${batch.version}"` } });
    notify(`Deleted ${batch.batch}`);
    go(link({ collection: batch.collection }));
  };
  return ask({ title: `Delete ${batch.batch}?`, body, confirm: "Delete batch", submit, danger: true });
}

function heading(batch, isPinned, can) {
  const hasDefaultHold = batch.holds.some((hold) => hold.name === "default");
  const toggleHold = async () => {
    await change(batch, { hold: !hasDefaultHold });
    go();
  };
  const badges = [
    ...batch.holds.map(({ name }) => (name === "default" ? "On hold" : `On hold: ${name}`)),
    batch.retain_until && `Retained until ${time(batch.retain_until)}`,
    batch.expires_at && `Expires ${time(batch.expires_at)}`,
  ];
  const facts = [
    `Version ${batch.version}`,
    count(batch.file_count, "file"),
    size(batch.size),
    `changed ${time(batch.updated_at)}`,
  ];
  const actions = [
    h(
      "a",
      {
        class: "button solid",
        href: `${batchPath(batch)}/archive?version=${batch.version}&names=portable`,
        download: "",
      },
      "Download all",
    ),
    h(
      "a",
      { class: "button", href: `${batchPath(batch)}/pdf?version=${batch.version}`, target: "_blank" },
      "As one PDF",
    ),
    button("Copy link", () => copyLink(batch)),
    !isPinned &&
      (can("retain") || (can("write") && !hasDefaultHold)) &&
      button(hasDefaultHold ? "Release hold" : "Hold", toggleHold),
    !isPinned && can("delete") && button("Delete", () => erase(batch), { class: "danger", disabled: batch.hold }),
  ];
  const title = h(
    "h1",
    {},
    batch.batch,
    badges.filter(Boolean).map((text) => h("span", { class: "badge warning" }, text)),
  );
  return h(
    "div",
    { class: "heading" },
    h("div", {}, title, h("p", { class: "quiet" }, facts.join(" · "))),
    h("div", { class: "actions" }, actions),
  );
}

export async function batchView(context) {
  const { parameters, can, signal } = context;
  const [version, tab] = [parameters.get("version"), parameters.get("tab") ?? ""];
  let batch;
  try {
    batch = await get(batchPath(context) + query({ version }), signal);
  } catch (error) {
    if (error.status !== 404 || version || !can("write")) throw error;
    return [
      h("h1", {}, context.batch),
      empty("There is no such batch yet", "Add files to create it."),
      uploadZone(context, signal),
    ];
  }
  batch.files.sort((left, right) => naturally(left.name, right.name));
  const canEdit = can("write") && !version;
  const files = () => {
    const linkTo = (file, page) => link(batch, { version, file, page });
    watchViewer(batch, linkTo, signal);
    const side = h("aside", {}, attributesPanel(batch, canEdit), canEdit && uploadZone(batch, signal));
    return h("div", { class: "files" }, gallery(batch, linkTo, canEdit, signal), side);
  };
  const tabs = [
    ["", "Files", files],
    ["versions", "Versions", () => timeline(batch, can("write"), signal)],
    ...(can("audit") ? [["audit", "Audit trail", () => auditTrail(batch, signal)]] : []),
  ];
  const open = tabs.find(([name]) => name === tab) ?? tabs[0];
  const links = tabs.map(([name, label]) =>
    h("a", { href: link(batch, { tab: name }), "aria-current": name === open[0] ? "page" : undefined }, label),
  );
  const pinned = version && [
    h("span", {}, `You are looking at version ${batch.version}.`),
    h("a", { href: link(batch) }, "Go to the current one"),
    can("write") && button("Restore this version", () => restore(batch, batch.version)),
  ];
  return [
    heading(batch, version, can),
    pinned && h("p", { class: "banner" }, pinned),
    h("nav", { class: "tabs", "aria-label": "Batch" }, links),
    open[2](),
  ];
}
