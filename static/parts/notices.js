// Short messages in a corner, which stay above every screen.

import { Shared, html, useShared } from "../core/ui.js";

const notices = new Shared([]);

/** Returns the function that takes it away. */
export function show(content) {
  const notice = { content, key: Math.random() };
  notices.set([...notices.value, notice]);
  return () => notices.set(notices.value.filter((other) => other !== notice));
}

export const clearNotices = () => notices.set([]);

let dismissLastRemark = () => {};

/** A plain one takes the place of the last. An error stays longer, and so does one with a button for `undo`. */
export function notify(text, { isError = false, undo } = {}) {
  const onUndo = async () => {
    dismiss();
    await undo().catch(complain);
  };
  const dismiss = show(html`
    <div class="notice brief">
      <p class=${isError ? "error" : ""}>${text}</p>
      ${undo && html`<button type="button" onClick=${onUndo}>Undo</button>`}
      <button type="button" class="plain" aria-label="Dismiss" onClick=${() => dismiss()}>×</button>
    </div>`);
  if (!isError && !undo) {
    dismissLastRemark();
    dismissLastRemark = dismiss;
  }
  setTimeout(dismiss, undo ? 30_000 : isError ? 15_000 : 5000);
}

/** An ended session has a screen of its own. */
export const complain = (error) => error.status === 401 || notify(error.message, { isError: true });

export function Notices() {
  const list = useShared(notices).map(({ key, content }) => html`<div key=${key}>${content}</div>`);
  return html`<section id="notices" aria-label="Notices" aria-live="polite">${list}</section>`;
}
