// A picture that fits its stage, and can be zoomed, turned and dragged.

import { fill, h, loading } from "../dom.js";

const MOST_ZOOM = 12;

/** `detailed` replaces `first` once the picture is zoomed. */
export function zoomable(stage, { first, detailed, label, giveUp }) {
  let [magnification, quarterTurns] = [1, 0];
  const image = h("img", { src: first, alt: label, draggable: false });
  const canvas = h("div", { class: "canvas" }, image);
  const layOut = () => {
    if (!image.naturalWidth) return;
    const [width, height] = [image.naturalWidth, image.naturalHeight];
    const [across, down] = quarterTurns % 2 ? [height, width] : [width, height];
    const scale = magnification * Math.min(2, (stage.offsetWidth - 16) / across, (stage.offsetHeight - 16) / down);
    const middle = [
      (stage.scrollLeft + stage.clientWidth / 2) / stage.scrollWidth,
      (stage.scrollTop + stage.clientHeight / 2) / stage.scrollHeight,
    ];
    Object.assign(canvas.style, { width: `${across * scale}px`, height: `${down * scale}px` });
    Object.assign(image.style, { width: `${width * scale}px`, rotate: `${quarterTurns * 90}deg` });
    stage.scrollTo(
      middle[0] * stage.scrollWidth - stage.clientWidth / 2,
      middle[1] * stage.scrollHeight - stage.clientHeight / 2,
    );
  };
  const zoom = (factor) => {
    magnification = Math.min(MOST_ZOOM, Math.max(1, magnification * factor));
    if (magnification > 1 && image.getAttribute("src") !== detailed) image.src = detailed;
    layOut();
  };
  const rotate = () => {
    quarterTurns = (quarterTurns + 1) % 4;
    layOut();
  };
  image.onload = () => {
    if (!canvas.isConnected) fill(stage, canvas);
    layOut();
  };
  image.onerror = () => (image.getAttribute("src") === detailed ? giveUp() : (image.src = detailed));
  canvas.ondblclick = () => zoom(magnification > 1 ? 0 : 3);
  canvas.onpointermove = (event) =>
    event.buttons && event.pointerType === "mouse" && stage.scrollBy(-event.movementX, -event.movementY);
  stage.onwheel = (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    zoom(event.deltaY < 0 ? 1.1 : 1 / 1.1);
  };
  new ResizeObserver(layOut).observe(fill(stage, loading()), { box: "border-box" });
  return { zoom, rotate };
}
