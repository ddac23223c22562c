// What the viewer shows of a file: a picture that can be zoomed, turned and dragged, a video, or why it cannot.

import { filePath, request } from "../../core/api.js";
import { useLoad } from "../../core/loading.js";
import { html, useLayoutEffect, useRef, useState, useWindowEvents } from "../../core/ui.js";
import { Failure, Loading } from "../../parts/controls.js";
import { TypeIcon } from "./gallery.js";

const SHOWN_BY_BROWSERS = /^image\/(jpeg|png|webp|gif|bmp|avif)$/;

export const isPicture = ({ content_type }) => /^(image\/(?!svg)|application\/pdf)/.test(content_type);

function NoPreview({ batch, file, why = "This kind of file cannot be shown here." }) {
  const href = filePath(batch, "files", file.name, { version: batch.version });
  return html`
    <div class="state">
      <${TypeIcon} ...${file} /><p>${why}</p><a class="button solid" href=${href} download>Download it</a>
    </div>`;
}

/** A picture or a video does not say why it failed, so this asks for it once more. */
function Diagnosis({ batch, file, source, retry }) {
  const asked = useRef(0);
  const { value, error } = useLoad(async (signal) => {
    if (asked.current++) return retry();
    await (await request("GET", source, { signal, headers: { Range: "bytes=0-0" } })).body.cancel();
    return "This browser cannot show it.";
  });
  if (error && error.status !== 415) return html`<${Failure} error=${error} />`;
  return error || value
    ? html`<${NoPreview} batch=${batch} file=${file} why=${error?.message ?? value} />`
    : html`<${Loading} />`;
}

function Picture({ sources, label, view: { magnification, quarterTurns }, zoom, onError }) {
  const canvas = useRef(null);
  const [isLoaded, setLoaded] = useState(false);
  const [isDetailed, setDetailed] = useState(false);
  const layOut = () => {
    const image = canvas.current?.firstChild;
    if (!image?.naturalWidth) return;
    const stage = canvas.current.parentNode;
    const sides = [image.naturalWidth, image.naturalHeight];
    const [across, down] = quarterTurns % 2 ? sides.toReversed() : sides;
    const scale = magnification * Math.min(2, (stage.offsetWidth - 16) / across, (stage.offsetHeight - 16) / down);
    const left = (stage.scrollLeft + stage.clientWidth / 2) / stage.scrollWidth;
    const top = (stage.scrollTop + stage.clientHeight / 2) / stage.scrollHeight;
    Object.assign(canvas.current.style, { width: `${across * scale}px`, height: `${down * scale}px` });
    Object.assign(image.style, { width: `${sides[0] * scale}px`, rotate: `${quarterTurns * 90}deg` });
    stage.scrollTo(left * stage.scrollWidth - stage.clientWidth / 2, top * stage.scrollHeight - stage.clientHeight / 2);
  };
  useLayoutEffect(layOut);
  useLayoutEffect(() => void (magnification > 1 && setDetailed(true)), [magnification]);
  useWindowEvents(["resize"], layOut);
  const source = isDetailed ? sources.detailed : sources.first;
  const onLoad = () => {
    setLoaded(true);
    layOut();
  };
  const drag = ({ buttons, pointerType, movementX, movementY }) =>
    buttons && pointerType === "mouse" && canvas.current.parentNode.scrollBy(-movementX, -movementY);
  const onWheel = (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    zoom(event.deltaY < 0 ? 1.1 : 1 / 1.1);
  };
  return html`
    ${!isLoaded && html`<${Loading} />`}
    <div class="canvas" ref=${canvas} hidden=${!isLoaded} onDblClick=${() => zoom(magnification > 1 ? 0 : 3)}
      onPointerMove=${drag} onWheel=${onWheel}>
      <img src=${source} alt=${label} draggable=${false} onLoad=${onLoad}
        onError=${() => (sources.isNative && source !== sources.detailed ? setDetailed(true) : onError(source))} />
    </div>`;
}

/** It keeps the version that it began with, so a change elsewhere in the batch does not restart a video. */
export function Stage({ batch, file, page, view, zoom }) {
  const [failed, setFailed] = useState(null);
  const [version, setVersion] = useState(batch.version);
  const [kind] = file.content_type.split("/");
  const original = filePath(batch, "files", file.name, { version });
  const preview = (size) => filePath(batch, "thumbnails", file.name, { version, size, page });
  const retry = () => {
    setVersion(batch.version);
    setFailed(null);
  };
  if (failed) return html`<${Diagnosis} batch=${batch} file=${file} source=${failed} retry=${retry} />`;
  if (kind === "video" || kind === "audio") {
    return html`
      <${kind} src=${original} controls preload="metadata" aria-label=${file.name}
        onError=${() => setFailed(original)} />`;
  }
  if (!isPicture(file)) return html`<${NoPreview} batch=${batch} file=${file} />`;
  const isNative = SHOWN_BY_BROWSERS.test(file.content_type);
  const first = isNative && !/jpeg|bmp/.test(file.content_type) ? original : preview(2048);
  const sources = { first, detailed: isNative ? original : preview(4096), isNative };
  return html`<${Picture} sources=${sources} label=${file.name} view=${view} zoom=${zoom} onError=${setFailed} />`;
}
