// One file, full screen, while the URL names one.

import { filePath } from "../api.js";
import { button, fill, h, notify } from "../dom.js";
import { duration, size, time } from "../format.js";
import { currentRoute } from "../routes.js";
import { definitions } from "./attributes.js";
import { typeIcon } from "./gallery.js";
import { copyLink } from "./share.js";
import { zoomable } from "./zoom.js";

const PDF = "application/pdf";
const SHOWN_BY_BROWSERS = /^image\/(jpeg|png|webp|gif|bmp|avif)$/;

function noPreview(batch, file) {
  const isPdf = file.content_type === PDF;
  const href = filePath(batch, "files", file.name);
  const open = h(
    "a",
    { class: "button solid", href, ...(isPdf ? { target: "_blank" } : { download: "" }) },
    isPdf ? "Open the PDF" : "Download",
  );
  return h("div", { class: "state" }, typeIcon(file), h("p", {}, "This file cannot be shown here."), open);
}

/** Fills the stage, and returns its controls if it shows a picture. */
function present(stage, batch, file, page) {
  const [kind] = file.content_type.split("/");
  const [original, giveUp] = [filePath(batch, "files", file.name), () => fill(stage, noPreview(batch, file))];
  const preview = (side) => filePath(batch, "thumbnails", file.name, { size: side, page });
  if ((kind === "image" && !file.content_type.includes("svg")) || file.content_type === PDF) {
    const isNative = SHOWN_BY_BROWSERS.test(file.content_type);
    const first = isNative && !/jpeg|bmp/.test(file.content_type) ? original : preview(2048);
    return zoomable(stage, { first, detailed: isNative ? original : preview(4096), label: file.name, giveUp });
  }
  if (kind === "video" || kind === "audio")
    fill(stage, h(kind, { src: original, controls: true, preload: "metadata", onerror: giveUp }));
  else giveUp();
  return null;
}

function details({ media, ...file }) {
  const facts = [
    ["Type", file.content_type],
    ["Size", size(file.size)],
    ["Pixels", media?.width && `${media.width} × ${media.height}`],
    ["Length", media?.duration_seconds && duration(media.duration_seconds)],
    ["Captured", media?.captured_at && time(media.captured_at)],
    ["Modified", time(file.modified_at)],
  ];
  return definitions([...facts.filter(([, value]) => value), ...Object.entries(file.attributes)]);
}

export function watchViewer(batch, linkTo, signal) {
  const dialog = h("dialog", { class: "viewer", "aria-label": "Viewer", tabIndex: -1 });
  const show = (...place) => location.replace(linkTo(...place));
  let keys = {};
  const draw = () => {
    const { parameters } = currentRoute();
    const position = batch.files.findIndex((file) => file.name === parameters.get("file"));
    if (position < 0) {
      if (parameters.has("file")) notify(`This version has no file ${parameters.get("file")}.`, "error");
      dialog.close();
      return fill(dialog).remove();
    }
    const [file, stage] = [batch.files[position], h("div", { class: "stage" })];
    const pages = file.media?.pages ?? 1;
    const page = Math.min(pages, Math.max(1, Math.floor(parameters.get("page")) || 1));
    const picture = present(stage, batch, file, page);
    const step = (by) => batch.files[position + by] && (() => show(batch.files[position + by].name));
    const turn = (by) => page + by >= 1 && page + by <= pages && (() => show(file.name, page + by));
    const [zoomIn, zoomOut, rotate] = picture
      ? [() => picture.zoom(1.5), () => picture.zoom(1 / 1.5), picture.rotate]
      : [];
    keys = {
      ArrowLeft: step(-1),
      ArrowRight: step(1),
      ArrowUp: turn(-1),
      ArrowDown: turn(1),
      "+": zoomIn,
      "=": zoomIn,
      "-": zoomOut,
      r: rotate,
    };
    const tool = (sign, label, action) =>
      button(sign, action, { "aria-label": label, title: label, disabled: !action });
    const group = (...tools) => h("div", { class: "actions" }, tools);
    const tools = [
      group(
        tool("←", "Previous file", step(-1)),
        `${position + 1} of ${batch.files.length}`,
        tool("→", "Next file", step(1)),
      ),
      pages > 1 &&
        group(tool("↑", "Previous page", turn(-1)), `Page ${page} of ${pages}`, tool("↓", "Next page", turn(1))),
      picture && group(tool("−", "Zoom out", zoomOut), tool("+", "Zoom in", zoomIn), tool("↻", "Rotate", rotate)),
      group(
        file.content_type === PDF &&
          h("a", { class: "button", href: filePath(batch, "files", file.name), target: "_blank" }, "Open"),
        h("a", { class: "button", href: filePath(batch, "files", file.name), download: "" }, "Download"),
        button("Copy link", () => copyLink(batch, file.name)),
      ),
    ];
    const focused = document.activeElement?.ariaLabel;
    fill(
      dialog,
      h(
        "header",
        {},
        h("h2", {}, file.name),
        tool("×", "Close", () => show()),
      ),
      stage,
      details(file),
      h("footer", {}, tools),
    );
    if (!dialog.open) document.body.appendChild(dialog).showModal();
    (
      [...dialog.querySelectorAll("button:enabled")].find((found) => focused && found.ariaLabel === focused) ?? dialog
    ).focus();
  };
  dialog.onkeydown = (event) => {
    const isForUs = !event.ctrlKey && !event.metaKey && !event.altKey && !(event.target instanceof HTMLMediaElement);
    if (!isForUs || !keys[event.key]) return;
    event.preventDefault();
    keys[event.key]();
  };
  dialog.oncancel = () => show();
  addEventListener("shown", draw, { signal });
  signal.addEventListener("abort", () => dialog.remove());
}
