// Short messages in a corner, which stay above every screen.

import { Shared, html, useShared } from "../core/ui.js";

const notices = new Shared([]);

/** Returns the function that takes it away. */
export function show(content, { isUpload = false } = {}) {
  const notice = { content, isUpload, key: Math.random() };
  notices.set([...notices.value, notice]);
  return () => notices.set(notices.value.filter((other) => other !== notice));
}

export const clearNotices = ({ keepsUploads }) =>
  notices.set(notices.value.filter(({ isUpload }) => keepsUploads && isUpload));

/** The last remark, and the last offer to undo. */
const dismissLast = {};

/** It takes the place of the last of its kind, unless it is an error. With `undo` it has a button for that. */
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
  if (!isError) {
    const kind = undo ? "offer" : "remark";
    dismissLast[kind]?.();
    dismissLast[kind] = dismiss;
  }
  setTimeout(dismiss, undo ? 30_000 : isError ? 15_000 : 5000);
}

/** An ended session has a screen of its own. */
export const complain = (error) => error.status === 401 || notify(error.message, { isError: true });

export function Notices() {
  const list = useShared(notices).map(({ key, content }) => html`<div key=${key}>${content}</div>`);
  return html`<section id="notices" aria-label="Notices" aria-live="polite">${list}</section>`;
}
