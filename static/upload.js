// Stores files as one version. Large ones go first, by tus, and resume after a break or a reload.

import { PAGE_HEADERS, batchPath, collectionPath, get, problem, send } from "./api.js";

const RESUMABLE_BYTES = 16 * 2 ** 20;
const RETRY_SECONDS = [1, 2, 4, 8, 15, 30];
const TUS = { "Tus-Resumable": "1.0.0" };

/** Only XMLHttpRequest reports how much has been sent. */
function transmit(method, path, { body, headers, onProgress, signal }) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const request = new XMLHttpRequest();
    request.open(method, path);
    for (const pair of Object.entries({ ...PAGE_HEADERS, ...headers })) request.setRequestHeader(...pair);
    request.upload.onprogress = (event) => onProgress(event.loaded);
    request.onloadend = () =>
      request.status >= 200 && request.status < 300 ? resolve() : reject(problem(request.status, request.responseText));
    signal.addEventListener("abort", () => request.abort());
    request.send(body);
  });
}

/** The second image.jpg becomes image (2).jpg. */
function numbered(files, taken) {
  const lastNumbers = new Map();
  return files.map(({ name, file }) => {
    const wanted = name.normalize().replaceAll("\\", "/");
    let [number, free] = [lastNumbers.get(wanted) ?? 1, wanted];
    while (taken.has(free)) free = wanted.replace(/(\.[^./]+)?$/, ` (${++number})$&`);
    taken.add(free);
    lastNumbers.set(wanted, number);
    return { name: free, file };
  });
}

/** Returns the finished upload's id. `note` is where its URL is remembered. */
async function sendResumably(collection, file, note, { onProgress, signal }) {
  for (let failures = 0; ;) {
    try {
      if (!localStorage.getItem(note)) {
        const created = await send("POST", `${collectionPath(collection)}/uploads`, {
          headers: { ...TUS, "Upload-Length": file.size },
          signal,
        });
        localStorage.setItem(note, created.headers.get("Location"));
      }
      const url = localStorage.getItem(note);
      const offset = Number((await send("HEAD", url, { headers: TUS, signal })).headers.get("Upload-Offset"));
      if (offset === file.size) return url.split("/").pop();
      const headers = { ...TUS, "Upload-Offset": offset, "Content-Type": "application/offset+octet-stream" };
      const body = file.slice(offset, offset + RESUMABLE_BYTES);
      await transmit("PATCH", url, { body, headers, signal, onProgress: (bytes) => onProgress(offset + bytes) });
      failures = 0;
    } catch (error) {
      if (error.status === 404) localStorage.removeItem(note);
      if (
        signal.aborted ||
        ![0, 404, 408, 409, 502, 503, 504].includes(error.status) ||
        failures === RETRY_SECONDS.length
      )
        throw error;
      await new Promise((resolve) => {
        setTimeout(resolve, 1000 * RETRY_SECONDS[failures++]);
        signal.addEventListener("abort", resolve);
      });
    }
  }
}

export async function upload(batch, chosen, { overwrite, onProgress, signal }) {
  const notes = chosen.map(({ name, file }, position) =>
    JSON.stringify([batch.collection, name, file.size, file.lastModified, chosen.length > 1 && position]),
  );
  const ids = new Map();
  let sent = 0;
  const options = { signal, onProgress: (bytes) => onProgress(sent + bytes) };
  for (const [position, { file }] of chosen.entries()) {
    if (file.size < RESUMABLE_BYTES) continue;
    ids.set(position, await sendResumably(batch.collection, file, notes[position], options));
    sent += file.size;
  }
  const current = await get(`${batchPath(batch)}?columns=`, signal).catch((error) =>
    error.status === 404 ? null : Promise.reject(error),
  );
  const files = numbered(chosen, new Set(overwrite ? [] : current?.files.map((file) => file.name)));
  // FormData cannot spell every name, so the form is put together here. A Blob does not copy its files.
  const boundary = crypto.getRandomValues(new Uint32Array(4)).join("");
  const start = `--${boundary}\r\nContent-Disposition: form-data; name=`;
  const parts = files.flatMap(({ name, file }, position) =>
    ids.has(position) ? [] : [`${start}file; filename*=utf-8''./${encodeURIComponent(name)}\r\n\r\n`, file, "\r\n"],
  );
  const described = files.map(({ name, file }, position) => [
    name,
    { modified_at: new Date(file.lastModified), upload: ids.get(position) },
  ]);
  const body = new Blob([
    ...parts,
    `${start}manifest\r\n\r\n${JSON.stringify({ files: Object.fromEntries(described) })}\r\n--${boundary}--\r\n`,
  ]);
  // The names are free only in the version that was just read.
  const condition = current ? { "If-Match": `"${current.version}"` } : { "If-None-Match": "*" };
  await transmit("POST", batchPath(batch), {
    body,
    headers: { "Content-Type": `multipart/form-data; boundary=${boundary}`, ...condition },
    ...options,
  });
  for (const position of ids.keys()) localStorage.removeItem(notes[position]);
}
