// Long lists. Only the items near the screen exist, so 30,000 scroll like 30.

import { useLayoutEffect, useRef, useState, useWindowEvents } from "../core/ui.js";

const SPARE_ROWS = 4;

/**
 * For `total` items in rows of one height. `shape` turns the list's element into `{columns, pitch}`. The list takes
 * `properties`, and each item's link has its position as `data-position`.
 */
export function useWindow(total, shape) {
  const ref = useRef(null);
  const wanted = useRef(null);
  const lastFocused = useRef(0);
  const [view, setView] = useState({ columns: 1, pitch: 0, firstRow: 0, endRow: 0 });
  const measure = () => {
    if (!ref.current) return;
    const { columns, pitch } = shape(ref.current);
    const above = -ref.current.getBoundingClientRect().top;
    const firstRow = Math.max(0, Math.floor(above / pitch) - SPARE_ROWS);
    const next = {
      columns,
      pitch,
      firstRow,
      endRow: Math.max(1, Math.ceil((above + innerHeight) / pitch) + SPARE_ROWS),
    };
    if (Object.keys(next).some((key) => next[key] !== view[key])) setView(next);
  };
  const focusWanted = () => {
    const target = wanted.current !== null && ref.current?.querySelector(`[data-position="${wanted.current}"]`);
    if (!target) return;
    wanted.current = null;
    target.focus({ preventScroll: true });
    target.scrollIntoView({ block: "nearest" });
  };
  useWindowEvents(["scroll", "resize"], measure);
  // An item that is scrolled away leaves the focus to the list, so that the keys go on from it.
  const focusedItem = ref.current?.contains(document.activeElement) && document.activeElement;
  useLayoutEffect(() => {
    if (focusedItem && !focusedItem.isConnected) ref.current?.focus({ preventScroll: true });
    measure();
    focusWanted();
  });

  const { columns, pitch } = view;
  const rows = Math.ceil(total / columns);
  const firstRow = Math.min(view.firstRow, rows);
  const endRow = Math.min(view.endRow, rows);
  const focus = (position) => {
    wanted.current = Math.max(0, Math.min(total - 1, position));
    const row = Math.floor(wanted.current / columns);
    if (row < firstRow || row >= endRow)
      scrollBy(0, ref.current.getBoundingClientRect().top + row * pitch - innerHeight / 2);
    measure();
    focusWanted();
  };
  const onKeyDown = (event) => {
    const screen = columns * Math.max(1, Math.floor(innerHeight / pitch) - 1);
    const sideways = columns > 1 && { ArrowLeft: -1, ArrowRight: 1 };
    const steps = {
      ArrowUp: -columns,
      ArrowDown: columns,
      PageUp: -screen,
      PageDown: screen,
      Home: -total,
      End: total,
    };
    const step = { ...steps, ...sideways }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    focus(lastFocused.current + step);
  };
  const onFocusIn = (event) => {
    const item = event.target.closest("li, tr")?.querySelector("[data-position]");
    if (item) lastFocused.current = Number(item.dataset.position);
  };
  return {
    first: firstRow * columns,
    end: Math.min(total, endRow * columns),
    columns,
    pitch,
    above: firstRow * pitch,
    below: (rows - endRow) * pitch,
    focus,
    properties: { ref, tabindex: -1, onKeyDown, onFocusIn },
  };
}
