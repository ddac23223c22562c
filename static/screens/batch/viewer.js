// One file over the whole screen, while the URL names one. It is no modal dialog, so that notices stay above it.

import { filePath } from "../../core/api.js";
import { number } from "../../core/format.js";
import { closeViewer, replace } from "../../core/routes.js";
import { html, useLayoutEffect, useRef, useState } from "../../core/ui.js";
import { Button, Empty } from "../../parts/controls.js";
import { Details } from "./details.js";
import { makeLink } from "./share.js";
import { Stage, isPicture } from "./stage.js";

const MOST_ZOOM = 12;
const SEEK_SECONDS = 5;

/** Takes the rest of the page out of the keyboard's reach, and gives this the keys. */
function useForeground(onKey) {
  const frame = useRef(null);
  useLayoutEffect(() => {
    const others = [...frame.current.parentNode.children].filter((element) => element !== frame.current);
    const behind = [...others, document.getElementById("bar")];
    for (const element of behind) element.inert = true;
    frame.current.focus();
    return () => behind.forEach((element) => (element.inert = false));
  }, []);
  useLayoutEffect(() => {
    const listener = (event) => document.querySelector("dialog[open]") || onKey(event);
    if (document.activeElement === document.body) frame.current.focus();
    // A video's own controls would take the arrow keys.
    addEventListener("keydown", listener, { capture: true });
    return () => removeEventListener("keydown", listener, { capture: true });
  });
  return frame;
}

const Tool = ({ label, action, children }) =>
  html`
    <button type="button" aria-label=${label} title=${label} aria-disabled=${!action}
      onClick=${() => action && action()}>${children}</button>`;

function PageField({ page, pages, turnTo }) {
  const onChange = ({ target }) => turnTo(Math.min(pages, Math.max(1, Math.floor(target.value) || 1)));
  return html`
    <label>
      Page <input key=${page} type="number" min="1" max=${pages} defaultValue=${page}
      onChange=${onChange} /> of ${number(pages)}
    </label>`;
}

export function Viewer({ batch, files: listed, parameters, linkTo, isPinned }) {
  const name = parameters.get("file");
  const files = listed.some((file) => file.name === name) ? listed : batch.files;
  const position = files.findIndex((file) => file.name === name);
  const file = files[position];
  const pages = file?.media?.pages ?? 1;
  const page = Math.min(pages, Math.max(1, Math.floor(parameters.get("page")) || 1));
  // A scan that lies on its side does so on every page, so each file keeps its view.
  const [views, setViews] = useState(new Map());
  const view = views.get(name) ?? { magnification: 1, quarterTurns: 0 };
  const setView = (changes) => setViews(new Map(views).set(name, { ...view, ...changes }));
  const zoom = (factor) => setView({ magnification: Math.min(MOST_ZOOM, Math.max(1, view.magnification * factor)) });

  const close = () => closeViewer(linkTo());
  const turnTo = (wanted) => replace(linkTo(name, wanted));
  const step = (by) => file && files[position + by] && (() => replace(linkTo(files[position + by].name)));
  const turn = (by) => page + by >= 1 && page + by <= pages && (() => turnTo(page + by));
  const picture = file &&
    isPicture(file) && {
      "+": () => zoom(1.5),
      "=": () => zoom(1.5),
      "-": () => zoom(1 / 1.5),
      r: () => setView({ quarterTurns: (view.quarterTurns + 1) % 4 }),
    };
  const seek = (by) => () => frame.current.querySelectorAll("video").forEach((video) => (video.currentTime += by));
  const seeking = file?.content_type.startsWith("video/") && {
    "Shift+ArrowLeft": seek(-SEEK_SECONDS),
    "Shift+ArrowRight": seek(SEEK_SECONDS),
  };
  const keys = {
    Escape: close,
    ArrowLeft: step(-1),
    ArrowRight: step(1),
    ArrowUp: turn(-1),
    ArrowDown: turn(1),
    PageUp: turn(-1),
    PageDown: turn(1),
    ...picture,
    ...seeking,
  };
  const frame = useForeground((event) => {
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    const action = keys[event.shiftKey && event.key.startsWith("Arrow") ? `Shift+${event.key}` : event.key];
    const isTaken =
      event.target.matches?.("input") || (event.target.closest?.(".details") && /Up|Down/.test(event.key));
    if (hasModifier || !action || (isTaken && event.key !== "Escape")) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  });

  const content = () => {
    const original = filePath(batch, "files", name, { version: batch.version });
    const paging = html`
      <div class="actions">
        <${Tool} label="Previous page" action=${turn(-1)}>↑<//>
        <${PageField} page=${page} pages=${pages} turnTo=${turnTo} />
        <${Tool} label="Next page" action=${turn(1)}>↓<//>
      </div>`;
    const zooming = html`
      <div class="actions">
        <${Tool} label="Zoom out" action=${picture["-"]}>−<//>
        <${Tool} label="Zoom in" action=${picture["+"]}>+<//>
        <${Tool} label="Rotate" action=${picture.r}>↻<//>
      </div>`;
    return html`
      <div class="stage" tabindex="0" role="group" aria-label="Preview">
        <${Stage} key="${name} ${file.blake3} ${page}" batch=${batch} file=${file} page=${page} view=${view}
          zoom=${zoom} />
      </div>
      <${Details} key=${name} batch=${batch} file=${file} isPinned=${isPinned} linkTo=${linkTo} close=${close} />
      <div class="tools">
        <div class="actions">
          <${Tool} label="Previous file" action=${step(-1)}>←<//>
          <span>${number(position + 1)} of ${number(files.length)}</span>
          <${Tool} label="Next file" action=${step(1)}>→<//>
        </div>
        ${pages > 1 && paging} ${picture && zooming}
        <div class="actions">
          ${
            file.content_type === "application/pdf" && html`<a class="button" href=${original} target="_blank">Open</a>`
          }
          <a class="button" href=${original} download>Download</a>
          <${Button} onClick=${() => makeLink(batch, name)}>Share a link<//>
        </div>
      </div>`;
  };
  return html`
    <div class="viewer" role="dialog" aria-label="Viewer" tabindex="-1" ref=${frame}>
      <div class="title"><h1>${name}</h1><${Tool} label="Close" action=${close}>×<//></div>
      ${
        file
          ? content()
          : html`<${Empty} title="This version has no such file">It may have been renamed, moved or removed.<//>`
      }
    </div>`;
}
