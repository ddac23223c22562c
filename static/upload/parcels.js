// Sends files by tus. Small ones travel together in one parcel, so that a folder of thousands resumes like a video.

import { PAGE_HEADERS, collectionPath, problem, request, unlessMissing } from "../core/api.js";
import { DAY } from "../core/format.js";

const PARCEL_BYTES = 16 * 2 ** 20;
const PARCEL_FILES = 1000;
const TUS = { "Tus-Resumable": "1.0.0" };
const NOTE = "parcel ";

/** FNV-1a in 64 bits. A note must not tell the names to the next user of the browser, and plain HTTP has no crypto. */
function fingerprint(text) {
  let hash = 0xcbf29ce484222325n;
  for (const byte of new TextEncoder().encode(text)) hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  return hash.toString(36);
}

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

/** The server's upload is noted in the browser, so that choosing the same files again goes on from there. */
class Parcel {
  #key;
  #note;

  constructor(collection, members, key) {
    this.collection = collection;
    this.members = members;
    this.bytes = new Blob(members.map(({ file }) => file));
    this.size = this.bytes.size;
    this.#key = NOTE + key;
    this.#note = JSON.parse(localStorage.getItem(this.#key));
  }

  get id() {
    return this.#note?.url.split("/").pop();
  }

  /** A request that attaches it has left, and its answer has not come. */
  get isInDoubt() {
    return Boolean(this.#note?.isInDoubt);
  }

  set isInDoubt(isInDoubt) {
    if (this.#note) this.#keep({ ...this.#note, isInDoubt });
  }

  /** Returns its files as the `[name, entry]` pairs of a change document. */
  entries() {
    let offset = 0;
    return this.members.map(({ name, file }) => {
      const range = { offset, size: file.size };
      offset += file.size;
      return [name, { upload: this.id, range, modified_at: new Date(file.lastModified) }];
    });
  }

  async send(options) {
    let offset = await this.#offset(options.signal);
    while (offset < this.size) {
      const piece = this.bytes.slice(offset, offset + PARCEL_BYTES);
      offset = await patch(this.#note.url, offset, piece, options).catch(async (error) => {
        if (error.status === 0) await this.#checkReadable();
        throw error;
      });
      this.#keep(this.#note);
    }
  }

  /** Gives its quota back. */
  async discard() {
    if (this.#note) await request("DELETE", this.#note.url, { headers: TUS }).catch(unlessMissing);
  }

  forget() {
    this.#note = null;
    localStorage.removeItem(this.#key);
  }

  #keep(note) {
    this.#note = { ...note, at: Date.now() };
    localStorage.setItem(this.#key, JSON.stringify(this.#note));
  }

  async #offset(signal) {
    const known = this.#note && (await request("HEAD", this.#note.url, { headers: TUS, signal }).catch(unlessMissing));
    if (known) return Number(known.headers.get("Upload-Offset"));
    // A cancel does not cut this short: an upload whose URL never arrived could not be discarded.
    const headers = { ...TUS, "Upload-Length": this.size };
    const created = await request("POST", `${collectionPath(this.collection)}/uploads`, { headers });
    this.#keep({ url: new URL(created.headers.get("Location"), location.href).pathname });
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
    const key = fingerprint(JSON.stringify([collection, batch, facts]));
    twins.set(key, (twins.get(key) ?? 0) + 1);
    return new Parcel(collection, members, `${key} ${twins.get(key)}`);
  });
}

// The server keeps an upload, and the receipt of a write, for a day.
for (const [key, note] of Object.entries(localStorage)) {
  if (key.startsWith(NOTE) && JSON.parse(note).at < Date.now() - DAY * 1000) localStorage.removeItem(key);
}
