// One upload, from the first byte to the one version that stores all its files.

import { addFiles, newKey } from "../core/changes.js";
import { sum } from "../core/format.js";
import { whenOnline, whoIsSignedIn } from "../core/session.js";
import { Shared } from "../core/ui.js";
import { Note } from "./notes.js";
import { parcelsOf } from "./parcels.js";

const RETRY_SECONDS = [1, 2, 4, 8, 15, 30];

/** There was no answer, or none that tells what became of the request. */
const isPassing = (error) => [0, 408, 502, 503, 504].includes(error.status);

/** An earlier attempt may have stored the files, whatever this one was told. */
const leavesDoubt = (error) => isPassing(error) || [401, 429, 500].includes(error.status);

/** It lasts as long as the server is away, so a long break counts as one failure. */
function pause(seconds, signal) {
  return new Promise((resolve) => {
    setTimeout(() => whenOnline().then(resolve), 1000 * seconds);
    signal.addEventListener("abort", resolve);
  });
}

/**
 * Its `phase` is sending, storing, cancelling or failed, and in the end stored or cancelled. It never ends as
 * cancelled while the files may have been stored.
 */
export class Upload extends Shared {
  #cancelling = new AbortController();
  #owner = whoIsSignedIn();
  #parcels;
  /** It has the key of the one write, and whether that has left without an answer. */
  #note;

  constructor(batch, files, options) {
    super({ phase: "sending", sent: 0 });
    this.batch = batch;
    this.fileCount = files.length;
    this.#parcels = parcelsOf(batch, files);
    this.size = sum(this.#parcels, "size");
    this.options = options;
    this.#note = new Note(this.#parcels.map((parcel) => parcel.note.key));
    this.#note.keep({ writeKey: this.#note.value.writeKey ?? newKey() });
    this.id = this.#note.key;
  }

  get #isInDoubt() {
    return this.#note.value.isInDoubt && this.#parcels.every((parcel) => parcel.note.value.url);
  }

  async run() {
    const { signal } = this.#cancelling;
    try {
      if (signal.aborted) await this.#discard();
      let stored = this.#isInDoubt && (await this.#store().catch(this.#unlessGone));
      if (!stored && !signal.aborted) {
        await this.#send(signal);
        signal.throwIfAborted();
        stored = await this.#store();
      }
      // Parcels that were sent again for nothing would keep their quota.
      if (stored?.numbered === null) await this.#giveQuotaBack();
      this.#end(stored ? { phase: "stored", wasTooLate: signal.aborted, ...stored } : { phase: "cancelled" });
    } catch (error) {
      const isInDoubt = this.#isInDoubt;
      if (!signal.aborted || isInDoubt) return this.#tell({ phase: "failed", error, isInDoubt });
      await this.#giveQuotaBack();
      this.#end({ phase: "cancelled" });
    }
  }

  /** The server either discards a parcel or attaches it, so this stops a version that is not yet made. */
  cancel() {
    const { phase } = this.value;
    this.#cancelling.abort();
    this.#tell({ phase: "cancelling" });
    if (phase === "failed") this.run();
    if (phase === "storing") this.#discard().catch(() => {});
  }

  #tell(state) {
    const isCancelling = this.#cancelling.signal.aborted && ["sending", "storing"].includes(state.phase);
    this.set({ sent: this.value.sent, ...state, ...(isCancelling && { phase: "cancelling" }) });
  }

  #end(state) {
    for (const note of [this.#note, ...this.#parcels.map((parcel) => parcel.note)]) note.forget();
    this.#tell(state);
  }

  #discard() {
    return Promise.all(this.#parcels.map((parcel) => parcel.discard()));
  }

  /** Where the server is away, this goes on after the upload has ended. */
  async #giveQuotaBack() {
    await this.#discard().catch(({ status }) => {
      if (status === 0) whenOnline().then(() => this.#giveQuotaBack());
    });
  }

  /** Its parcels have expired or were discarded, or what an earlier attempt stored has been deleted. */
  #unlessGone = (error) => (["upload_not_found", "gone"].includes(error.code) ? null : Promise.reject(error));

  async #retrying(attempt, isWorthIt) {
    for (let failures = 0; ; failures++) {
      const { sent } = this.value;
      // The next person at this browser must not store these files under their own name.
      if (whoIsSignedIn() !== this.#owner) throw Object.assign(new Error("Sign in again to go on."), { status: 401 });
      try {
        return await attempt();
      } catch (error) {
        if (this.value.sent > sent + 2 ** 24) failures = 0;
        if (!isWorthIt(error) || failures === RETRY_SECONDS.length) throw error;
        this.#tell({ phase: this.value.phase, isWaiting: true });
        await pause(RETRY_SECONDS[failures], this.#cancelling.signal);
      }
    }
  }

  async #send(signal) {
    let sent = 0;
    const onProgress = (bytes) => this.#tell({ phase: "sending", sent: sent + bytes });
    const isWorthIt = (error) =>
      !signal.aborted && (isPassing(error) || ["conflict", "upload_not_found"].includes(error.code));
    for (const parcel of this.#parcels) {
      signal.throwIfAborted();
      onProgress(0);
      await this.#retrying(() => parcel.send({ onProgress, signal }), isWorthIt);
      sent += parcel.size;
    }
  }

  async #store() {
    const entries = this.#parcels.flatMap((parcel) => parcel.entries());
    const write = async () => {
      // A cancel may not have reached the server yet.
      if (this.#cancelling.signal.aborted) await this.#discard();
      return addFiles(this.batch, entries, { ...this.options, key: this.#note.value.writeKey });
    };
    this.#tell({ phase: "storing", sent: this.size });
    this.#note.keep({ isInDoubt: true });
    try {
      return { numbered: await this.#retrying(write, isPassing) };
    } catch (error) {
      if (!leavesDoubt(error)) this.#note.keep({ isInDoubt: false });
      if (error.code === "gone") this.#note.keep({ writeKey: newKey() });
      throw error;
    }
  }
}
