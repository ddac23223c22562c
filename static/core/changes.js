// Changes to a batch that a colleague may be changing too.

import { atVersion, batchPath, get, send, unlessMissing } from "./api.js";

const MOST_CONFLICTS = 10;

/** Its `current` is the batch as it now is. */
export class Conflict extends Error {
  constructor(message, current) {
    super(message);
    this.current = current;
  }
}

/** Goes on over a colleague's change, unless `clash` returns a sentence about the batch as it now is. */
export async function change(batch, json, clash) {
  for (let conflicts = 0; ; conflicts++) {
    try {
      return await send("PATCH", batchPath(batch), { json, headers: atVersion(batch.version) });
    } catch (error) {
      if (error.status !== 412) throw error;
      batch = await get(batchPath(batch));
      const message = conflicts < MOST_CONFLICTS ? clash(batch) : "This batch keeps changing. Try again in a moment.";
      if (message) throw new Conflict(message, batch);
    }
  }
}

/** For a change that is about the content of these files. */
export const clashOver = (files) => (current) => {
  const contents = new Map(current.files.map((file) => [file.name, file.blake3]));
  const other = files.find((file) => contents.get(file.name) !== file.blake3);
  return (
    other && `Someone has ${contents.has(other.name) ? "replaced" : "removed or renamed"} ${other.name} meanwhile.`
  );
};

export const newKey = () => `page ${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;

/** The second image.jpg becomes image (2).jpg. */
function numbered(entries, taken) {
  const lastNumbers = new Map();
  return entries.map(([wanted, entry]) => {
    let number = lastNumbers.get(wanted) ?? 1;
    let free = wanted;
    while (taken.has(free)) free = wanted.replace(/((?<=[^/])\.[^./]+)?$/, ` (${++number})$&`);
    taken.add(free);
    lastNumbers.set(wanted, number);
    return [free, entry];
  });
}

/**
 * Adds `[name, entry]` pairs as one version, under free names if `keepsBoth`, and returns how many it numbered.
 * It returns null where an earlier call with this `key` has added them, whose answer was lost.
 */
export async function addFiles(batch, entries, { key, keepsBoth, attributes }) {
  for (let conflicts = 0; ; conflicts++) {
    const current = keepsBoth && (await get(`${batchPath(batch)}?columns=`).catch(unlessMissing));
    const files = numbered(entries, new Set(current?.files?.map((file) => file.name)));
    // The names are free only in the version that was just read.
    const condition = keepsBoth && (current ? atVersion(current.version) : { "If-None-Match": "*" });
    try {
      const json = { files: Object.fromEntries(files), attributes };
      await send("PATCH", batchPath(batch), { json, headers: { "Idempotency-Key": key, ...condition } });
      return files.filter(([name], position) => name !== entries[position][0]).length;
    } catch (error) {
      if (error.code === "idempotency_key_reused") return null;
      if (error.status !== 412) throw error;
      if (conflicts === MOST_CONFLICTS) throw new Error("This batch keeps changing.", { cause: error });
    }
  }
}
