// A batch's files: finding and selecting them, beside its attributes and the place to drop more.

import { count, fold, number } from "../../core/format.js";
import { link, useReturn } from "../../core/routes.js";
import { can, canSomewhere } from "../../core/session.js";
import { html, useMemo, useRef, useState } from "../../core/ui.js";
import { Attributes } from "../../parts/attributes.js";
import { Button, Card, Check, Empty } from "../../parts/controls.js";
import { startUpload } from "../../upload/progress.js";
import { DropZone } from "../../upload/zone.js";
import { editAttributes } from "./edit-attributes.js";
import { copyFiles, removeFiles, renameFile } from "./file-actions.js";
import { Gallery } from "./gallery.js";
import { downloadSome } from "./share.js";
import { Viewer } from "./viewer.js";

/** It is of names, so it outlasts a change of the batch. `files` are those of them that are shown. */
function useSelection(batch, files) {
  const [names, setNames] = useState(new Set());
  const anchor = useRef(null);
  const lastPosition = useRef(0);
  /** With `isRange`, all from the file before to this one get this one's new state. */
  const toggle = (position, isRange) => {
    const from = isRange ? files.findIndex((file) => file.name === anchor.current) : -1;
    const ends = from < 0 ? [position] : [from, position];
    const next = new Set(names);
    const step = names.has(files[position].name) ? "delete" : "add";
    for (const { name } of files.slice(Math.min(...ends), Math.max(...ends) + 1)) next[step](name);
    anchor.current = files[position].name;
    lastPosition.current = position;
    setNames(next);
  };
  return {
    names,
    files: useMemo(() => batch.files.filter((file) => names.has(file.name)), [batch, names]),
    lastPosition: lastPosition.current,
    toggle,
    all: () => setNames(new Set(files.map((file) => file.name))),
    clear: () => setNames(new Set()),
  };
}

function SelectionActions({ batch, selection: { files, clear }, mayEdit }) {
  const andClear = (action) => async () => (await action(batch, files)) && clear();
  return html`
    <div class="actions chosen">
      <strong role="status">${number(files.length)} selected</strong>
      <${Button} busy="Preparing…" onClick=${() => downloadSome(batch, files, "archive")}>Download as zip<//>
      <${Button} busy="Preparing…" onClick=${() => downloadSome(batch, files, "pdf")}>Download as PDF<//>
      <${Button} when=${canSomewhere("append")} onClick=${andClear(() => copyFiles(batch, files, mayEdit))}>
        ${mayEdit ? "Move or copy" : "Copy"}
      <//>
      <${Button} when=${mayEdit && files.length === 1} onClick=${andClear(() => renameFile(batch, files[0]))}>Rename<//>
      <${Button} when=${mayEdit} onClick=${() => editAttributes(batch, files)}>Edit attributes<//>
      <${Button} when=${mayEdit} class="danger" onClick=${andClear(removeFiles)}>Remove<//>
    </div>`;
}

function Side({ batch, policy, isPinned }) {
  const [replaces, setReplaces] = useState(false);
  const may = (right) => !isPinned && can(right, batch.collection);
  const edit = may("write") && html`<${Button} onClick=${() => editAttributes(batch, null, policy)}>Edit<//>`;
  const onSwitch = (event) => setReplaces(event.target.checked);
  const zone = html`
    <${DropZone} onFiles=${(files) => startUpload(batch, files, { keepsBoth: !replaces })}>
      ${may("write") && html`<${Check} label="Replace files of the same name" onChange=${onSwitch} />`}
    <//>`;
  return html`
    <div class="side">
      <${Card} title="Attributes" actions=${edit}><${Attributes} of=${batch.attributes} /><//>
      ${may("append") && zone}
    </div>`;
}

export function Files({ current: batch, policy, isPinned, parameters, place }) {
  const [wanted, setWanted] = useState(place.kept.get("name") ?? "");
  place.kept.set("name", wanted);
  const files = useMemo(() => {
    const part = fold(wanted.trim());
    return part ? batch.files.filter((file) => fold(file.name).includes(part)) : batch.files;
  }, [batch, wanted]);
  const selection = useSelection(batch, files);
  const mayEdit = !isPinned && can("write", batch.collection);
  const pin = { version: parameters.get("version"), at: parameters.get("at") };
  const linkTo = (file, page) => link(batch, { ...pin, file, page });
  const opened = parameters.get("file");
  const hasAny = selection.files.length > 0;
  useReturn(true);
  const bar = html`
    <div class="selection">
      <div class="actions">
        <input type="search" aria-label="Find by name" placeholder="Find by name" value=${wanted}
          onInput=${(event) => setWanted(event.target.value)} />
        <span class="quiet" role="status">
          ${wanted ? `${number(files.length)} of ` : ""}${count(batch.files.length, "file")}
        </span>
        <button type="button" onClick=${hasAny ? selection.clear : selection.all}>
          ${hasAny ? "Clear" : "Select all"}
        </button>
      </div>
      ${hasAny && html`<${SelectionActions} batch=${batch} selection=${selection} mayEdit=${mayEdit} />`}
    </div>
    <${Gallery} batch=${batch} files=${files} selection=${selection} linkTo=${linkTo} opened=${opened} />
    ${files.length === 0 && html`<${Empty} title="No name has that in it" />`}`;
  return html`
    <div class="files">
      <section aria-label="Files">
        ${batch.files.length ? bar : html`<${Empty} title="This version has no files" />`}
      </section>
      <${Side} batch=${batch} policy=${policy} isPinned=${isPinned} />
    </div>
    ${
      opened &&
      html`<${Viewer} batch=${batch} files=${files} parameters=${parameters} linkTo=${linkTo} isPinned=${isPinned} />`
    }`;
}
