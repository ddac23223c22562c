// Building blocks. Text only ever becomes text nodes, so no name or attribute can be markup.

export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [key, value] of Object.entries(properties)) {
    if (value === undefined) continue;
    if (key.includes("-") || key === "class" || key === "role") element.setAttribute(key, value);
    else element[key] = value;
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export function notify(text, kind = "") {
  const notice = h("p", { class: `notice ${kind}` }, text);
  document.getElementById("notices").append(notice);
  setTimeout(() => notice.remove(), kind ? 10_000 : 4000);
}

/** It is busy while its action runs, and a failure is shown. */
export function button(label, action, properties = {}) {
  let isBusy = false;
  const onclick = async () => {
    if (isBusy) return;
    isBusy = true;
    try {
      await action();
    } catch (error) {
      notify(error.message, "error");
    }
    isBusy = false;
  };
  return h("button", { type: "button", onclick, ...properties }, label);
}

export const field = (label, input) => h("label", { class: "field" }, h("span", {}, label), input);
export const loading = () => h("p", { class: "state loading", "aria-busy": "true" }, "Loading…");
export const empty = (title, advice) => h("div", { class: "state" }, h("strong", {}, title), h("p", {}, advice));

export function failure(error, retry) {
  const title = [404, 410].includes(error.status) ? "Not found" : "That did not work";
  const words = [h("strong", {}, title), h("p", {}, error.message)];
  return h("div", { class: "state", role: "alert" }, words, button("Try again", retry));
}

/** A modal form. It stays open, with the reason, if `submit` fails. Resolves to whether it was submitted. */
export function ask({ title, body, confirm, submit = () => {}, danger = false }) {
  const problem = h("p", { class: "error", role: "alert" });
  const accept = h("button", { class: danger ? "danger solid" : "solid" }, confirm);
  const onsubmit = async (event) => {
    event.preventDefault();
    accept.disabled = true;
    try {
      await submit();
      dialog.close("submitted");
    } catch (error) {
      problem.textContent = error.message;
    }
    accept.disabled = false;
  };
  const cancel = button("Cancel", () => dialog.close());
  const form = h("form", { onsubmit }, h("h2", {}, title), body, problem, h("footer", {}, cancel, accept));
  const dialog = h("dialog", { class: "question", "aria-label": title }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "submitted");
    };
  });
}

/** Shows a paged list in `rows`, inside `frame`. A page can be empty and still have more after it. */
export function pagedList({ load, render, rows, frame = rows, nothing, signal }) {
  const status = h("div", { class: "more" });
  const more = async (cursor) => {
    fill(status, loading());
    try {
      const before = rows.children.length;
      do {
        const page = await load(cursor);
        rows.append(...page.items.map(render));
        cursor = page.next_cursor;
      } while (cursor && rows.children.length === before && !signal.aborted);
      frame.hidden = rows.children.length === 0;
      fill(status, frame.hidden ? nothing : cursor && button("Show more", () => more(cursor)));
    } catch (error) {
      fill(
        status,
        failure(error, () => more(cursor)),
      );
    }
  };
  frame.hidden = true;
  more();
  return [frame, status];
}

export function table(headings, rows) {
  const cells = headings.map((heading) => h("th", { scope: "col" }, heading));
  return h("div", { class: "table" }, h("table", {}, h("thead", {}, h("tr", {}, cells)), rows));
}
