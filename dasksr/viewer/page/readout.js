// The scale bar, and the position and values under the pointer.

import { $, ask, newestOnly } from "./server.js";

const LONGEST_BAR = 140;
const UNITS = [[1e3, "km"], [1, "m"], [1e-2, "cm"], [1e-3, "mm"], [1e-6, "\u00b5m"], [1e-9, "nm"], [1e-12, "pm"]];
const rounded = (number) => Number(number.toPrecision(3)).toLocaleString("en", { maximumSignificantDigits: 3 });

/** It gives a function that measures again, as a map's scale varies from place to place. */
export function addRuler(picture, panel) {
  let size = null;
  const draw = () => {
    if (!size) return;
    const each = ((size.metres || size.pixels) * OpenSeadragon.pixelDensityRatio) / picture.zoom();
    const power = 10 ** Math.floor(Math.log10(each * LONGEST_BAR));
    const length = power * [5, 2, 1].find((n) => n * power <= each * LONGEST_BAR * 1.001);
    const [unit, name] = size.metres
      ? UNITS.find(([unit]) => length >= 0.999 * unit) ?? UNITS.at(-1) : [1, "source px"];
    $("#ruler span").textContent = `${rounded(length / unit)} ${name} ${size.remark}`.trim();
    $("#ruler div").style.width = `${length / each}px`;
    $("#ruler").hidden = false;
  };
  picture.addEventListener("move", draw);
  return newestOnly(async () => {
    const { x, y } = picture.viewport.getCenter();
    const at = [x, y].map((n, axis) => Math.max(0, Math.min(Math.floor(n), panel.look.size[axis] - 1)));
    size = await ask("ruler", { ...panel.choice, at });
    draw();
  });
}

/** `sides` gives the numbers of the sides that are shown. */
export function addReadout(picture, panel, sides) {
  const read = newestOnly(async (event) => {
    const box = $("main").getBoundingClientRect(), across = event.clientX - box.x;
    const { x, y } = picture.viewport.pointFromPixel(new OpenSeadragon.Point(across, event.clientY - box.y));
    const at = [x, y].map((n) => Math.floor(n + 1e-6));
    const isInside = at.every((n, axis) => n >= 0 && n < panel.look.size[axis]);
    if (isInside) {
      const isComputed = picture.level < picture.facts.sourceLevel;
      const side = isComputed ? sides().at(across < picture.split * box.width ? 0 : -1) : "";
      const { place, values } = await ask("point", { ...panel.choice, at, side });
      [$("#place").textContent, $("#values").textContent] = [place, values];
    }
    $("#point").hidden = !isInside;
  });
  let last = null;
  const follow = (event) => {
    last = event;
    if (!event.buttons) read(event);
  };
  for (const kind of ["pointermove", "pointerup"]) $("#picture").addEventListener(kind, follow, true);
  picture.addEventListener("rest", () => last && read(last));
}
