// Tables, and the end of a paged list, which loads more as it comes near.

import { html, useEffect, useRef } from "../core/ui.js";
import { Failure, Loading } from "./controls.js";
import { useWindow } from "./window.js";

/** Stands after the items of a `usePages` list. Its child shows where there are none. */
export function ListEnd({ list, children }) {
  const end = useRef(null);
  const isOpen = list.isStarted && !list.isDone && !list.error;
  useEffect(() => {
    if (!isOpen || !end.current) return;
    const observer = new IntersectionObserver((entries) => entries.at(-1).isIntersecting && list.more(), {
      rootMargin: "2000px",
    });
    observer.observe(end.current);
    return () => observer.disconnect();
  }, [isOpen, list.items]);
  if (list.error) return html`<${Failure} error=${list.error} retry=${list.more} />`;
  if (!list.isDone) return html`<div ref=${end}><${Loading} /></div>`;
  return list.items.length === 0 && children;
}

// A column is `{label, cell}`, with `heading`, `sort` and `kind` if need be, or false to leave it out.
function Head({ columns }) {
  const cell = ({ label, heading = label, sort, kind }) =>
    html`<th scope="col" class=${kind} aria-sort=${sort}>${heading || html`<span class="unseen">Actions</span>`}</th>`;
  return html`<thead><tr>${columns.map(cell)}</tr></thead>`;
}

const cells = (columns, item, position) =>
  columns.map(({ label, cell, kind }) => html`<td class=${kind} data-label=${label}>${cell(item, position)}</td>`);

/** For a `usePages` list of a few hundred at most. On a phone, each row is a card. */
export function Table({ label, columns, list, children }) {
  const shown = columns.filter(Boolean);
  const rows = list.items.map(
    (item, position) => html`<tr key=${item.id ?? item.name}>${cells(shown, item, position)}</tr>`,
  );
  return html`
    ${
      rows.length > 0 &&
      html`<table class="rows" aria-label=${label}><${Head} columns=${shown} /><tbody>${rows}</tbody></table>`
    }
    <${ListEnd} list=${list}>${children}<//>`;
}

const shape = (body) => ({ columns: 1, pitch: parseFloat(getComputedStyle(body).getPropertyValue("--row-height")) });

/** For any number of rows, all of one height. The first column has each row's link. */
export function LongTable({ label, columns, list, keyOf, children }) {
  const shown = columns.filter(Boolean);
  const { first, end, above, below, properties } = useWindow(list.items.length, shape);
  const row = (item, offset) =>
    html`<tr key=${keyOf(item)} aria-rowindex=${first + offset + 2}>${cells(shown, item, first + offset)}</tr>`;
  // On a phone, the first cell has a line of its own, and the others go two to a line.
  const cardHeight = 38 + 22 * Math.ceil((shown.length - 1) / 2);
  const table = html`
    <table class="rows long" style=${{ "--card-height": `${cardHeight}px` }} aria-label=${label}
      aria-rowcount=${list.isDone ? list.items.length + 1 : -1}>
      <${Head} columns=${shown} />
      <tbody ...${properties} style=${{ paddingTop: `${above}px`, paddingBottom: `${below}px` }}>
        ${list.items.slice(first, end).map(row)}
      </tbody>
    </table>`;
  return html`${list.items.length > 0 && table}<${ListEnd} list=${list}>${children}<//>`;
}
