// The small parts that every screen is made of.

import { refresh } from "../core/loading.js";
import { route } from "../core/routes.js";
import { html, useId, useLayoutEffect, useRef, useState } from "../core/ui.js";
import { complain } from "./notices.js";

/** Runs one click at a time, and shows a failure. `busy` is its label meanwhile, and `when` can hide it. */
export function Button({ onClick, busy, children, ...given }) {
  const { when: isShown, ...rest } = { when: true, ...given };
  const [isBusy, setBusy] = useState(false);
  const running = useRef(false);
  const run = async (event) => {
    if (running.current) return;
    running.current = true;
    setBusy(true);
    await (async () => onClick(event))().catch(complain);
    running.current = false;
    setBusy(false);
  };
  return (
    Boolean(isShown) &&
    html`
    <button type="button" onClick=${run} ...${rest}>${(isBusy && busy) || children}</button>`
  );
}

/** Not where the user has gone on already, or returns to a place, or would get a keyboard over half the screen. */
function offerFocus(element) {
  const isIdle = document.activeElement.matches("body, main") && !route.value.place.focus;
  if (isIdle && !matchMedia("(pointer: coarse)").matches) element.focus({ preventScroll: true });
}

/** A labelled input, or with `options` a choice: `[value, label]` pairs or plain texts. It keeps what is typed. */
export function Field({ label, hint, value, options, suggestions, isFirst, as: tag = "input", ...rest }) {
  const id = useId();
  useLayoutEffect(() => void (isFirst && offerFocus(document.getElementById(id))), []);
  const shared = { id, "aria-describedby": hint ? `${id}-hint` : undefined, ...rest };
  const option = (item) => {
    const [key, text = key] = [item].flat();
    return html`<option key=${key} value=${key} selected=${key === value}>${text}</option>`;
  };
  const control = options
    ? html`<select ...${shared}>${options.map(option)}</select>`
    : html`<${tag} defaultValue=${value ?? ""} list=${suggestions && `${id}-list`} autocomplete="off" ...${shared} />`;
  return html`
    <div class="field">
      <label for=${id}>${label}</label>
      ${control}
      ${suggestions && html`<datalist id="${id}-list">${suggestions.map(option)}</datalist>`}
      ${hint && html`<p class="quiet" id="${id}-hint">${hint}</p>`}
    </div>`;
}

export function Check({ label, hint, isOn = false, ...rest }) {
  return html`
    <label class="check">
      <input type="checkbox" defaultChecked=${isOn} ...${rest} />
      <span>${label}${hint && html`<span class="quiet">: ${hint}</span>`}</span>
    </label>`;
}

/** Returns a form's fields without their outer spaces. `all(name)` has every value of one name. */
export function valuesOf(form) {
  const data = new FormData(form);
  const pairs = [...data].map(([name, value]) => [name, value.trim()]);
  return Object.defineProperty(Object.fromEntries(pairs), "all", { value: (name) => data.getAll(name) });
}

export function Form({ onValues, children, ...rest }) {
  const onSubmit = (event) => {
    event.preventDefault();
    onValues(valuesOf(event.currentTarget));
  };
  return html`<form onSubmit=${onSubmit} ...${rest}>${children}</form>`;
}

export const Loading = () => html`<p class="state loading" role="status">Loading…</p>`;

export const Empty = ({ title, children }) =>
  html`<div class="state"><strong>${title}</strong>${children && html`<p>${children}</p>`}</div>`;

export function Failure({ error, retry = refresh }) {
  const title = { 0: "No connection", 400: "That cannot be asked", 404: "Not found", 410: "No longer kept" };
  return html`
    <div class="state" role="alert">
      <strong>${title[error.status] ?? "That did not work"}</strong>
      <p>${error.message}</p>
      <${Button} when=${error.status !== 400} onClick=${retry}>Try again<//>
    </div>`;
}

/** Draws the result of `useLoad` with its child, a function. */
export function Loaded({ from: { value, error }, children: draw }) {
  return error ? html`<${Failure} error=${error} />` : value === undefined ? html`<${Loading} />` : draw(value);
}

export const Badge = ({ kind = "", children }) => html`<span class="badge ${kind}">${children}</span>`;

/** Leaves out the pairs without a value. */
export function Facts({ pairs }) {
  const rows = pairs.filter(([, value]) => value || value === "");
  return html`<dl>${rows.map(([name, value]) => html`<dt>${name}</dt><dd>${value}</dd>`)}</dl>`;
}

export function Card({ title, actions, children, ...rest }) {
  return html`
    <section class="card" aria-label=${title} ...${rest}>
      <div class="heading"><h2>${title}</h2>${actions && html`<div class="actions">${actions}</div>`}</div>
      ${children}
    </section>`;
}

/** A sentence about a list, and the buttons that go with it. */
export const Toolbar = ({ text, children }) =>
  html`<div class="toolbar"><p class="quiet" role="status">${text}</p><div class="actions">${children}</div></div>`;

/** Picks the tab that the URL names, or the first. A tab is `{name, label, screen}`, or false without the right. */
export function chooseTab(tabs, parameters) {
  const allowed = tabs.filter(Boolean);
  return { tabs: allowed, open: allowed.find(({ name }) => name === parameters.get("tab")) ?? allowed[0] };
}

export function Tabs({ label, tabs, open, href }) {
  const tab = (item, position) =>
    html`<a href=${href(position ? item.name : null)} aria-current=${item === open ? "page" : null}>${item.label}</a>`;
  return tabs.length > 1 && html`<nav class="tabs" aria-label=${label}>${tabs.map(tab)}</nav>`;
}

/** It shows a secret or a link, since the clipboard is there only on HTTPS and localhost. */
export function Copyable({ label, value }) {
  const [isCopied, setCopied] = useState(false);
  const copy = () => navigator.clipboard.writeText(value).then(() => setCopied(true));
  return html`
    <div class="copyable">
      <${Field} label=${label} value=${value} readOnly onFocus=${(event) => event.target.select()} />
      <${Button} when=${navigator.clipboard} onClick=${copy}>${isCopied ? "Copied" : "Copy"}<//>
    </div>`;
}
