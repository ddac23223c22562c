// Choosing or dropping files and folders.

import { html, useRef, useState, useWindowEvents } from "../core/ui.js";
import { complain } from "../parts/notices.js";

/** Every file below a dropped entry, each with its path. */
async function walk(entry) {
  if (entry.isFile) return [{ name: entry.fullPath.slice(1), file: await new Promise(entry.file.bind(entry)) }];
  const reader = entry.createReader();
  const found = [];
  // A reader gives a folder's entries about a hundred at a time.
  for (let entries; (entries = await new Promise(reader.readEntries.bind(reader))).length;) {
    found.push(await Promise.all(entries.map(walk)));
  }
  return found.flat(2);
}

async function dropped({ items }) {
  const take = (item) =>
    item.webkitGetAsEntry()?.isDirectory
      ? walk(item.webkitGetAsEntry())
      : { name: item.getAsFile().name, file: item.getAsFile() };
  return (await Promise.all([...items].filter((item) => item.kind === "file").map(take))).flat();
}

function Chooser({ label, isFolder, onFiles }) {
  const input = useRef(null);
  const onChange = ({ target }) => {
    onFiles([...target.files].map((file) => ({ name: file.webkitRelativePath || file.name, file })));
    target.value = "";
  };
  return html`
    <input ref=${input} type="file" multiple hidden webkitdirectory=${isFolder} onChange=${onChange} />
    <button type="button" onClick=${() => input.current.click()}>${label}</button>`;
}

/** Files can be dropped anywhere on its screen. */
export function DropZone({ onFiles, children }) {
  const [isOver, setOver] = useState(false);
  const take = (files) => Promise.resolve(files).then(onFiles).catch(complain);
  useWindowEvents(["dragover", "dragleave", "drop"], ({ type, dataTransfer }) => {
    if (!dataTransfer.types.includes("Files")) return;
    setOver(type === "dragover");
    if (type === "drop") take(dropped(dataTransfer));
  });
  return html`
    <section class="drop-zone ${isOver ? "over" : ""}" aria-label="Upload">
      <strong>Drop files or a folder</strong>
      <div class="actions">
        <${Chooser} label="Choose files" onFiles=${take} />
        <${Chooser} label="Choose a folder" isFolder onFiles=${take} />
      </div>
      ${children}
    </section>`;
}
