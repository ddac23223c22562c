// Starts an upload, and shows it among the notices, where it carries on while the user looks at other things.

import { get } from "../core/api.js";
import { count, size } from "../core/format.js";
import { refresh } from "../core/loading.js";
import { html, useShared, useWindowEvents } from "../core/ui.js";
import { notify, show } from "../parts/notices.js";
import { Upload } from "./job.js";

function Failed({ upload, error, isInDoubt }) {
  const title = isInDoubt
    ? `The upload to ${upload.batch.batch} is not confirmed`
    : `The upload to ${upload.batch.batch} failed`;
  return html`
    <div class="notice" role="alert">
      <strong class="error">${title}</strong>
      <p>${error.message} ${isInDoubt ? "Trying again will not store the files twice." : "Nothing was stored."}</p>
      <div class="actions">
        <button type="button" onClick=${() => upload.run()}>Try again</button>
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
async function withoutLitter(chosen) {
  const { folders, prefixes, names } = await get("/static/litter.json");
  const isLitter = (parts, base = parts.at(-1)) =>
    parts.some((part) => folders.includes(part)) ||
    prefixes.some((prefix) => base.startsWith(prefix)) ||
    names.some((name) => name.toLowerCase() === base.toLowerCase());
  return chosen.filter(({ name }) => !isLitter(name.split("/")));
}

/** `chosen` has each `file` with its `name`. The options are those of `addFiles`. Resolves once the files are stored. */
export async function startUpload(batch, chosen, options) {
  const files = await withoutLitter(
    chosen.map(({ name, file }) => ({ name: name.normalize().replaceAll("\\", "/"), file })),
  );
  if (!files.length) throw new Error("There are no files in that.");
  const unfit = files.find(({ name }) => /\p{Cc}/u.test(name));
  if (unfit)
    throw new Error(`The name ${JSON.stringify(unfit.name)} has a control character. Rename it, and try again.`);
  const upload = new Upload(batch, files, options);
  const dismiss = show(html`<${Progress} upload=${upload} />`);
  return new Promise((resolve) => {
    upload.watch((state) => {
      if (!["stored", "cancelled"].includes(state.phase)) return;
      dismiss();
      refresh();
      if (state.phase === "cancelled") return notify("The upload was cancelled, and nothing was stored.");
      notify(outcome(upload, state), { isError: state.wasTooLate });
      resolve(outcome(upload, state));
    });
    upload.run();
  });
}
