// A batch's files as tiles. Only those near the screen exist, so 10,000 scroll like 10.

import { change, filePath } from "../api.js";
import { ask, button, empty, fill, h } from "../dom.js";
import { count, duration, size } from "../format.js";
import { go } from "../routes.js";
import { downloadSome } from "./share.js";

const [LEAST_WIDTH, GAP, CAPTION_HEIGHT, SPARE_ROWS] = [150, 12, 48, 3];

export function typeIcon({ name, content_type }) {
  const label = name.match(/\.(\w{1,5})$/)?.[1] ?? content_type.split("/")[0].replace("application", "file");
  return h("span", { class: "type-icon", "aria-hidden": "true" }, label.toUpperCase());
}

function picture(batch, file) {
  if (!/^(image\/|video\/|application\/pdf)/.test(file.content_type) || file.content_type.includes("svg"))
    return typeIcon(file);
  const image = h("img", {
    alt: "",
    loading: "lazy",
    draggable: false,
    onerror: () => image.replaceWith(typeIcon(file)),
  });
  // A tile that is only scrolled past asks for nothing.
  setTimeout(() => image.isConnected && (image.src = filePath(batch, "thumbnails", file.name, { size: 320 })), 60);
  return image;
}

function tile(batch, file, href, checkbox) {
  const { pages, duration_seconds } = file.media ?? {};
  const mark =
    pages > 1
      ? count(pages, "page")
      : file.content_type.startsWith("video/") && `▶ ${duration_seconds ? duration(duration_seconds) : ""}`;
  const frame = h("span", { class: "frame" }, picture(batch, file), mark && h("span", { class: "badge" }, mark));
  const caption = [
    h("span", { class: "name" }, h("bdi", {}, file.name)),
    h("span", { class: "quiet" }, size(file.size)),
  ];
  return h("li", { class: "tile" }, h("a", { href, title: file.name }, frame, caption), checkbox);
}

function selectionBar(batch, selected, canEdit, onChange) {
  const names = batch.files.map((file) => file.name);
  const select = (chosen) => {
    selected.clear();
    for (const name of chosen) selected.add(name);
    onChange();
  };
  const remove = async () => {
    const [title, body] = [`Remove ${count(selected.size, "file")}?`, h("p", {}, "Earlier versions keep them.")];
    if (
      await ask({
        title,
        body,
        confirm: "Remove",
        submit: () => change(batch, { remove: [...selected] }, batch.version),
      })
    )
      go();
  };
  if (!selected.size)
    return [h("span", { class: "quiet" }, count(names.length, "file")), button("Select all", () => select(names))];
  return [
    h("strong", {}, `${selected.size.toLocaleString()} selected`),
    button("Download selected", () => downloadSome(batch, [...selected])),
    canEdit && button("Remove", remove),
    button("Clear", () => select([])),
  ];
}

export function gallery(batch, linkTo, canEdit, signal) {
  if (!batch.files.length) return empty("This version has no files", canEdit ? "Drop some on this page." : "");
  const [list, bar, selected, tiles] = [
    h("ul", { class: "gallery" }),
    h("div", { class: "actions selection" }),
    new Set(),
    new Map(),
  ];
  const showSelection = () => {
    fill(bar, selectionBar(batch, selected, canEdit, showSelection));
    for (const [position, element] of tiles) element.lastChild.checked = selected.has(batch.files[position].name);
  };
  const makeTile = (file) => {
    const onchange = () => {
      if (!selected.delete(file.name)) selected.add(file.name);
      showSelection();
    };
    const checkbox = h("input", {
      type: "checkbox",
      checked: selected.has(file.name),
      "aria-label": `Select ${file.name}`,
      onchange,
    });
    return tile(batch, file, linkTo(file.name), checkbox);
  };
  const layOut = () => {
    const columns = Math.max(1, Math.floor((list.clientWidth + GAP) / (LEAST_WIDTH + GAP)));
    const width = (list.clientWidth + GAP) / columns - GAP;
    const [pitch, top] = [width * 0.8 + CAPTION_HEIGHT + GAP, -list.getBoundingClientRect().top];
    list.style.height = `${Math.ceil(batch.files.length / columns) * pitch}px`;
    const first = Math.max(0, Math.floor(top / pitch) - SPARE_ROWS) * columns;
    const end = Math.min(batch.files.length, (Math.ceil((top + innerHeight) / pitch) + SPARE_ROWS) * columns);
    for (const [position, element] of tiles) {
      if ((position < first || position >= end) && tiles.delete(position)) element.remove();
    }
    // From the last to the first, so that each goes before its successor and the tab order holds.
    for (let position = end - 1; position >= first; position--) {
      if (!tiles.has(position))
        tiles.set(position, list.insertBefore(makeTile(batch.files[position]), tiles.get(position + 1) ?? null));
      const [left, above] = [(position % columns) * (width + GAP), Math.floor(position / columns) * pitch];
      Object.assign(tiles.get(position).style, { left: `${left}px`, top: `${above}px`, width: `${width}px` });
    }
  };
  for (const type of ["scroll", "resize", "shown"]) addEventListener(type, layOut, { signal, passive: true });
  showSelection();
  return h("section", { "aria-label": "Files" }, bar, list);
}
