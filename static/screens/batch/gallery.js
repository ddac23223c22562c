// A batch's files as tiles.

import { filePath } from "../../core/api.js";
import { clock, count, size } from "../../core/format.js";
import { revision } from "../../core/loading.js";
import { checkSession, isOffline } from "../../core/session.js";
import { html, useEffect, useLayoutEffect, useRef, useShared, useState } from "../../core/ui.js";
import { useWindow } from "../../parts/window.js";

const LEAST_WIDTH = 150;
const GAP = 12;
const CAPTION_HEIGHT = 46;
/** A tile that is only scrolled past asks for nothing. */
const SETTLING_MILLISECONDS = 60;

export function TypeIcon({ name, content_type }) {
  const label = name.match(/\.(\w{1,5})$/)?.[1] ?? content_type.split("/")[0].replace("application", "file");
  return html`<span class="type-icon" aria-hidden="true">${label.toUpperCase()}</span>`;
}

const hasThumbnail = ({ content_type }) => /^(image\/(?!svg)|video\/|application\/pdf)/.test(content_type);

/** Its URL stays as the batch changes around the file, and after a failure the next refresh tries again. */
function Thumbnail({ batch, file }) {
  const [{ version, failedIn }, setState] = useState({});
  const isFailed = failedIn === useShared(revision);
  useEffect(() => {
    if (version || isFailed) return;
    const settling = setTimeout(() => setState({ version: batch.version }), SETTLING_MILLISECONDS);
    return () => clearTimeout(settling);
  }, [isFailed]);
  // A picture does not say why it failed. If it is the session or the network, this check shows that.
  const onError = () => checkSession().then(() => setState({ failedIn: revision.value }));
  if (isFailed) return !isOffline.value && html`<${TypeIcon} ...${file} />`;
  return (
    version &&
    html`
      <img src=${filePath(batch, "thumbnails", file.name, { version, size: 320 })} alt="" draggable=${false}
        onError=${onError} />`
  );
}

function Tile({ batch, file, position, href, selection }) {
  const { pages, duration_seconds } = file.media ?? {};
  const isVideo = file.content_type.startsWith("video/");
  const mark = pages > 1 ? count(pages, "page") : isVideo && `▶ ${duration_seconds ? clock(duration_seconds) : ""}`;
  const select = (event) => selection.toggle(position, event.shiftKey);
  const selectInstead = (event) => {
    event.preventDefault();
    select(event);
  };
  return html`
    <li class="tile">
      <a href=${href} title=${file.name} data-position=${position}
        onKeyDown=${(event) => event.key === " " && selectInstead(event)}
        onClick=${(event) => event.shiftKey && selectInstead(event)}>
        <span class="frame">
          ${
            hasThumbnail(file)
              ? html`<${Thumbnail} key=${file.blake3} batch=${batch} file=${file} />`
              : html`<${TypeIcon} ...${file} />`
          }
          ${mark && html`<span class="badge">${mark}</span>`}
        </span>
        <span class="name"><bdi>${file.name}</bdi></span>
        <span class="quiet">${size(file.size)}</span>
      </a>
      <input type="checkbox" checked=${selection.names.has(file.name)} aria-label="Select ${file.name}"
        onClick=${select} />
    </li>`;
}

function shape({ clientWidth }) {
  const columns = Math.max(1, Math.floor((clientWidth + GAP) / (LEAST_WIDTH + GAP)));
  return { columns, pitch: Math.round(0.8 * (clientWidth / columns - GAP)) + CAPTION_HEIGHT + GAP };
}

/** When the viewer closes, the file that it showed last gets the focus. */
export function Gallery({ batch, files, selection, linkTo, opened }) {
  const { first, end, columns, pitch, above, below, focus, properties } = useWindow(files.length, shape);
  const lastOpened = useRef(null);
  useLayoutEffect(() => {
    const position = opened ? -1 : files.findIndex((file) => file.name === lastOpened.current);
    lastOpened.current = opened;
    // The viewer frees the page only after this has run.
    if (position >= 0) requestAnimationFrame(() => focus(position));
  }, [opened]);
  // The buttons of a selection go with it, and one of them had the focus.
  const hasSelection = selection.files.length > 0;
  const hadSelection = useRef(false);
  useLayoutEffect(() => {
    const returnFocus = () => document.activeElement === document.body && focus(selection.lastPosition);
    if (hadSelection.current && !hasSelection) requestAnimationFrame(returnFocus);
    hadSelection.current = hasSelection;
  }, [hasSelection]);
  const style = {
    "--columns": columns,
    "--pitch": `${pitch}px`,
    paddingTop: `${above}px`,
    paddingBottom: `${below}px`,
  };
  const tile = (file, offset) =>
    html`
      <${Tile} key=${file.name} batch=${batch} file=${file} position=${first + offset} href=${linkTo(file.name)}
        selection=${selection} />`;
  return html`<ul class="gallery" style=${style} ...${properties}>${files.slice(first, end).map(tile)}</ul>`;
}
