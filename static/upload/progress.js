// Starts an upload, and shows it among the notices, where it carries on while the user looks at other things.

import litter from "../litter.js";
import { asFileName, count, size } from "../core/format.js";
import { refresh } from "../core/loading.js";
import { html, useShared, useWindowEvents } from "../core/ui.js";
import { AttributeEditor, editedAttributes } from "../parts/attributes.js";
import { ask } from "../parts/dialog.js";
import { notify, show } from "../parts/notices.js";
import { Upload } from "./job.js";

async function correctAttributes(upload, error) {
  const body = html`<p>${error.message}</p><${AttributeEditor} of=${upload.options.attributes ?? {}} />`;
  const attributes = await ask({
    title: `Attributes of ${upload.batch.batch}`,
    body,
    confirm: "Store",
    submit: editedAttributes,
  });
  if (!attributes) return;
  upload.options = { ...upload.options, attributes };
  upload.run();
}

function Failed({ upload, error, isInDoubt }) {
  const needsAttributes = error.code === "bad_attribute" || (error.status === 403 && /attribute/.test(error.message));
  const retry = () => (needsAttributes ? correctAttributes(upload, error) : upload.run());
  const title = isInDoubt
    ? `The upload to ${upload.batch.batch} is not confirmed`
    : `The upload to ${upload.batch.batch} failed`;
  return html`
    <div class="notice" role="alert">
      <strong class="error">${title}</strong>
      <p>${error.message} ${isInDoubt ? "Trying again will not store the files twice." : "Nothing was stored."}</p>
      <div class="actions">
        <button type="button" onClick=${retry}>${needsAttributes ? "Correct the attributes" : "Try again"}</button>
        <button type="button" onClick=${() => upload.cancel()}>Cancel the upload</button>
      </div>
    </div>`;
}

function Progress({ upload }) {
  const { phase, sent, isWaiting, ...failure } = useShared(upload);
  useWindowEvents(["beforeunload"], (event) => event.preventDefault());
  if (phase === "failed") return html`<${Failed} upload=${upload} ...${failure} />`;
  const doing = { storing: "Storing…", cancelling: "Cancelling…" }[phase] ?? `${size(sent)} of ${size(upload.size)}`;
  return html`
    <div class="notice">
      <strong>Uploading ${count(upload.fileCount, "file")} to ${upload.batch.batch}</strong>
      <progress max=${upload.size || 1} value=${sent} aria-label="Upload" />
      <div class="heading">
        <span class="quiet" aria-live="off">${isWaiting ? "Waiting for the server…" : doing}</span>
        <button type="button" disabled=${phase === "cancelling"} onClick=${() => upload.cancel()}>Cancel</button>
      </div>
    </div>`;
}

function outcome({ fileCount, batch }, { numbered, wasTooLate }) {
  const stored = `${count(fileCount, "file")} in ${batch.batch}`;
  if (wasTooLate) return `It was too late to cancel: the server had stored ${stored}.`;
  if (numbered === null) return `An earlier attempt had already stored ${stored}.`;
  return `Stored ${stored}.${numbered ? ` ${count(numbered, "name")} had to be numbered.` : ""}`;
}

/** The server has the list, and leaves the same out of archives. */
function isLitter(path) {
  const parts = path.split("/");
  const base = parts.at(-1);
  return (
    parts.some((part) => litter.folders.includes(part)) ||
    litter.prefixes.some((prefix) => base.startsWith(prefix)) ||
    litter.names.some((name) => name.toLowerCase() === base.toLowerCase())
  );
}

/** The uploads of this tab that have not ended, by what they send. */
const unfinished = new Map();

/** Takes each `{file, name}`, and the options of `addFiles`. It throws at once, or resolves once they are stored. */
export function startUpload(batch, chosen, options) {
  const named = chosen.map(({ name, file }) => ({ name: asFileName(name), file }));
  const files = named.filter(({ name }) => !isLitter(name));
  if (!files.length) throw new Error("There are no files in that.");
  const unfit = files.find(({ name }) => /\p{Cc}/u.test(name));
  if (unfit)
    throw new Error(`The name ${JSON.stringify(unfit.name)} has a control character. Rename it, and try again.`);
  const upload = new Upload(batch, files, options);
  const earlier = unfinished.get(upload.id);
  if (earlier && earlier.upload.value.phase !== "failed") throw new Error("These files are on their way already.");
  earlier?.dismiss();
  const dismiss = show(html`<${Progress} upload=${upload} />`, { isUpload: true });
  unfinished.set(upload.id, { upload, dismiss });
  return new Promise((resolve) => {
    upload.watch((state) => {
      if (!["stored", "cancelled"].includes(state.phase)) return;
      dismiss();
      unfinished.delete(upload.id);
      refresh();
      if (state.phase === "cancelled") return notify("The upload was cancelled, and nothing was stored.");
      notify(outcome(upload, state), { isError: state.wasTooLate });
      resolve(outcome(upload, state));
    });
    upload.run();
  });
}
