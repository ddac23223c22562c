// Sends files by tus. Small ones travel together in one parcel, so that a folder of thousands resumes like a video.

import { PAGE_HEADERS, collectionPath, problem, request, unlessMissing } from "../core/api.js";
import { Note } from "./notes.js";

const PARCEL_BYTES = 16 * 2 ** 20;
const PARCEL_FILES = 1000;
const TUS = { "Tus-Resumable": "1.0.0" };

/** Only XMLHttpRequest reports how much has been sent. */
function patch(url, offset, body, { onProgress, signal }) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const sending = new XMLHttpRequest();
    const headers = {
      ...PAGE_HEADERS,
      ...TUS,
      "Upload-Offset": offset,
      "Content-Type": "application/offset+octet-stream",
    };
    sending.open("PATCH", url);
    for (const pair of Object.entries(headers)) sending.setRequestHeader(...pair);
    sending.upload.onprogress = (event) => onProgress(offset + event.loaded);
    sending.onloadend = () => {
      if (sending.status === 204) resolve(offset + body.size);
      else reject(signal.aborted ? signal.reason : problem(sending.status, sending.responseText));
    };
    signal.addEventListener("abort", () => sending.abort());
    sending.send(body);
  });
}

class Parcel {
  constructor(collection, members, note) {
    this.collection = collection;
    this.members = members;
    this.note = note;
    this.bytes = new Blob(members.map(({ file }) => file));
    this.size = this.bytes.size;
  }

  get #url() {
    return this.note.value.url;
  }

  /** Returns its files as the `[name, entry]` pairs of a change document. */
  entries() {
    let offset = 0;
    return this.members.map(({ name, file }) => {
      const range = { offset, size: file.size };
      offset += file.size;
      return [name, { upload: this.#url.split("/").pop(), range, modified_at: new Date(file.lastModified) }];
    });
  }

  async send(options) {
    let offset = await this.#offset(options.signal);
    while (offset < this.size) {
      const piece = this.bytes.slice(offset, offset + PARCEL_BYTES);
      offset = await patch(this.#url, offset, piece, options).catch(async (error) => {
        if (error.status === 0) await this.#checkReadable();
        throw error;
      });
      this.note.keep();
    }
  }

  /** Gives its quota back. */
  async discard() {
    if (this.#url) await request("DELETE", this.#url, { headers: TUS }).catch(unlessMissing);
  }

  async #offset(signal) {
    const known = this.#url && (await request("HEAD", this.#url, { headers: TUS, signal }).catch(unlessMissing));
    if (known) return Number(known.headers.get("Upload-Offset"));
    // A cancel does not cut this short: an upload whose URL never arrived could not be discarded.
    const headers = { ...TUS, "Upload-Length": this.size };
    const created = await request("POST", `${collectionPath(this.collection)}/uploads`, { headers });
    this.note.keep({ url: new URL(created.headers.get("Location"), location.href).pathname });
    return 0;
  }

  /** A browser reports a file that it cannot read as a failure of the network. */
  async #checkReadable() {
    for (const { name, file } of this.members) {
      await file
        .slice(0, 1)
        .arrayBuffer()
        .catch((cause) => Promise.reject(new Error(`${name} has changed or gone since it was chosen.`, { cause })));
    }
  }
}

/** The same files make the same parcels, in whatever order they were chosen. */
export function parcelsOf({ collection, batch }, chosen) {
  const groups = [];
  let open = null;
  for (const member of chosen.toSorted((left, right) => (left.name > right.name) - (left.name < right.name))) {
    if (member.file.size >= PARCEL_BYTES) {
      groups.push({ members: [member] });
      continue;
    }
    if (!open || open.bytes >= PARCEL_BYTES || open.members.length === PARCEL_FILES) {
      groups.push((open = { members: [], bytes: 0 }));
    }
    open.members.push(member);
    open.bytes += member.file.size;
  }
  const twins = new Map();
  return groups.map(({ members }) => {
    const facts = members.map(({ name, file }) => [name, file.size, file.lastModified]);
    const subject = JSON.stringify([collection, batch, facts]);
    twins.set(subject, (twins.get(subject) ?? 0) + 1);
    return new Parcel(collection, members, new Note([subject, twins.get(subject)]));
  });
}
