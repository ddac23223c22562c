// Choosing or dropping files and folders, and the progress of their upload.

import { button, fill, h, notify } from "../dom.js";
import { count, size } from "../format.js";
import { currentRoute, go } from "../routes.js";
import { upload } from "../upload.js";

const LITTER = /(^|\/)(__MACOSX\/.*|\._[^/]*|\.DS_Store|Thumbs\.db|desktop\.ini)$/i;

/** Every file below a dropped entry, each with its path. */
async function walk(entry) {
  if (entry.isFile) return [{ name: entry.fullPath.slice(1), file: await new Promise(entry.file.bind(entry)) }];
  const [reader, found] = [entry.createReader(), []];
  // A reader gives a folder's entries about a hundred at a time.
  for (let entries; (entries = await new Promise(reader.readEntries.bind(reader))).length;) {
    found.push(await Promise.all(entries.map(walk)));
  }
  return found.flat(2);
}

function dropped({ items }) {
  const take = (item) =>
    item.webkitGetAsEntry()?.isDirectory
      ? walk(item.webkitGetAsEntry())
      : { name: item.getAsFile().name, file: item.getAsFile() };
  return Promise.all([...items].filter((item) => item.kind === "file").map(take));
}

/** The upload has a panel of its own, so it carries on while the user looks at other things. */
async function run(batch, files, overwrite) {
  const [cancelling, total] = [new AbortController(), files.reduce((sum, { file }) => sum + file.size, 0)];
  const [bar, text] = [
    h("progress", { max: total || 1, value: 0, "aria-label": "Upload" }),
    h("span", { class: "quiet" }),
  ];
  const title = h("strong", {}, `Uploading ${count(files.length, "file")} to ${batch.batch}`);
  const panel = h(
    "div",
    { class: "notice upload" },
    title,
    bar,
    text,
    button("Cancel", () => cancelling.abort()),
  );
  const onProgress = (bytes) => {
    bar.value = bytes;
    text.textContent = bytes < total ? `${size(bytes)} of ${size(total)}` : "Storing…";
  };
  const keepPage = (event) => event.preventDefault();
  document.getElementById("notices").append(panel);
  addEventListener("beforeunload", keepPage);
  try {
    await upload(batch, files, { overwrite, onProgress, signal: cancelling.signal });
    notify(`Stored ${count(files.length, "file")}`);
  } catch (error) {
    if (!cancelling.signal.aborted) {
      const again = button("Try again", () => (panel.remove(), run(batch, files, overwrite)));
      return fill(
        panel,
        h("strong", { class: "error" }, "The upload failed"),
        error.message,
        h(
          "div",
          { class: "actions" },
          again,
          button("Dismiss", () => panel.remove()),
        ),
      );
    }
    notify("The upload was cancelled");
  } finally {
    removeEventListener("beforeunload", keepPage);
  }
  panel.remove();
  if (currentRoute().batch === batch.batch) go();
}

export function uploadZone(batch, signal) {
  const overwrite = h("input", { type: "checkbox" });
  const start = (chosen) => {
    const files = chosen.filter(({ name }) => !LITTER.test(name));
    return files.length ? run(batch, files, overwrite.checked) : notify("There are no files in that.", "error");
  };
  const chooser = (label, webkitdirectory) => {
    const onchange = () => {
      start([...input.files].map((file) => ({ name: file.webkitRelativePath || file.name, file })));
      input.value = "";
    };
    const input = h("input", { type: "file", multiple: true, webkitdirectory, hidden: true, onchange });
    return [input, button(label, () => input.click())];
  };
  const zone = h(
    "section",
    { class: "drop-zone", "aria-label": "Upload" },
    h("strong", {}, "Drop files or a folder"),
    h("div", { class: "actions" }, chooser("Choose files", false), chooser("Choose a folder", true)),
    h("label", { class: "quiet" }, overwrite, " Replace files of the same name"),
  );
  const onDrag = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    zone.classList.toggle("over", event.type === "dragover");
    if (event.type === "drop")
      dropped(event.dataTransfer).then(
        (found) => start(found.flat()),
        (error) => notify(error.message, "error"),
      );
  };
  for (const type of ["dragover", "dragleave", "drop"]) addEventListener(type, onDrag, { signal });
  return zone;
}
