// What the browser keeps of an unfinished upload, so that choosing the same files again goes on with it.

import { DAY } from "../core/format.js";

const PREFIX = "upload ";

/** FNV-1a in 64 bits. A note must not tell the names to the next user of the browser, and plain HTTP has no crypto. */
function fingerprint(text) {
  let hash = 0xcbf29ce484222325n;
  for (const byte of new TextEncoder().encode(text)) hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  return hash.toString(36);
}

export class Note {
  /** `subject` is any JSON that is the same for the same files. */
  constructor(subject) {
    this.key = PREFIX + fingerprint(JSON.stringify(subject));
    this.value = JSON.parse(localStorage.getItem(this.key)) ?? {};
  }

  keep(changes = {}) {
    this.value = { ...this.value, ...changes, at: Date.now() };
    localStorage.setItem(this.key, JSON.stringify(this.value));
  }

  forget() {
    localStorage.removeItem(this.key);
  }
}

// The server keeps an upload, and the receipt of a write, for a day.
for (const [key, note] of Object.entries(localStorage)) {
  if (key.startsWith(PREFIX) && JSON.parse(note).at < Date.now() - DAY * 1000) localStorage.removeItem(key);
}
