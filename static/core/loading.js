// Loading for components. What is shown stays while it is loaded again, so that nobody loses their place.

import { addCounts } from "./format.js";
import { Shared, useLayoutEffect, useMemo, useShared, useState } from "./ui.js";

export const revision = new Shared(0);

/** Loads everything on the screen again. */
export const refresh = () => revision.set(revision.value + 1);

/** Returns `{value, error}`, both undefined at first and whenever `key` changes. */
export function useLoad(load, key = "") {
  const [state, setState] = useState({});
  useLayoutEffect(() => {
    const leaving = new AbortController();
    const settle = (next) => leaving.signal.aborted || setState(next);
    const fail = (error) => (last) => (error.status === 0 && last.key === key && last.value ? last : { key, error });
    (async () => load(leaving.signal))().then(
      (value) => settle({ key, value }),
      (error) => settle(fail(error)),
    );
    return () => leaving.abort();
  }, [key, useShared(revision)]);
  return state.key === key ? state : {};
}

/** A list that grows by a page at a time. `open` returns an iterator of pages. */
class PagedList extends Shared {
  #open;
  #pages = null;
  #isBusy = false;
  #wanted = 0;
  revision = null;

  constructor(open) {
    super({ items: [], isStarted: false, isDone: false, incomparable: {} });
    this.#open = open;
  }

  /** After a failure it reads from the start, since the iterator has ended. */
  async more() {
    if (this.#isBusy || this.value.isDone) return;
    this.#wanted = this.value.items.length + 1;
    await (this.#pages ? this.#read(this.#pages, this.value) : this.reload());
  }

  reload() {
    this.#wanted = Math.max(this.#wanted, this.value.items.length, 1);
    this.revision = revision.value;
    this.#pages = this.#open();
    return this.#read(this.#pages, { items: [], incomparable: {} });
  }

  async #read(pages, { items, incomparable }) {
    this.#isBusy = true;
    let next;
    try {
      do {
        const { value: page } = await pages.next();
        items = items.concat(page.items);
        incomparable = addCounts(incomparable, page.incomparable);
        next = { items, incomparable, isStarted: true, isDone: !page.next_cursor };
      } while (!next.isDone && items.length < this.#wanted && pages === this.#pages && this.isWatched);
    } catch (error) {
      next = { ...this.value, isStarted: true, isDone: false, error };
    }
    if (pages !== this.#pages) return;
    this.#isBusy = false;
    if (next.error) this.#pages = null;
    this.set(next);
  }
}

/** With a `place`, the list keeps its pages for a return there. */
export function usePages(open, key = "", place = null) {
  const list = useMemo(() => place?.kept.get(key) ?? new PagedList(open), [key]);
  const state = useShared(list);
  useLayoutEffect(() => {
    place?.kept.set(key, list);
    if (list.revision !== revision.value) list.reload();
    return revision.watch(() => list.reload());
  }, [list]);
  return { ...state, more: () => list.more() };
}
