// Puts the page together. Text from the server is only ever set as text.

import { Panel } from "./panel.js";
import { Picture } from "./picture.js";
import { addReadout, addRuler } from "./readout.js";
import { $, ask, changing, fillList, newestOnly, showFault } from "./server.js";
import { addSlider } from "./slider.js";

const facts = await ask("facts"), names = facts.sides, baseline = names.length - 1;
const picture = new Picture(facts);
const sides = () => (names.length ? [$("#left"), $("#right")].map((s) => Number(s.value)) : [0]);

async function draw() {
  const isFirst = !picture.look;
  showFault("");
  await picture.show(panel.look, sides(), panel.query);
  if (isFirst) goToAddress();
  const size = (sides) => sides.map((n) => Math.round(n).toLocaleString("en")).join(" \u00d7 ");
  const large = panel.look.size, small = large.map((n, axis) => n / facts.scales[axis]);
  const sizes = [...new Set([size(small), size(large)])].join(" \u2192 ");
  $("#size").textContent = `${sizes} \u00b7 ${facts.dtype}`;
  needsMeasuring = true;
}
const panel = new Panel(facts, changing(draw), () => picture.view);
const measure = addRuler(picture, panel);
let needsMeasuring = false;

/** The address ends in #X,Y,ZOOM: the output's pixel in the middle, and the zoom. */
function goToAddress() {
  const [x, y, zoom] = location.hash.slice(1).split(",").map(Number);
  if (![x, y, zoom].every(Number.isFinite) || zoom <= 0) return;
  picture.zoomTo(zoom, [x, y], true);
  $("main").ariaBusy = needsMeasuring = true;
  picture.viewer.forceRedraw();
}

async function copyCommand() {
  const side = sides().findLast((each) => each !== baseline) ?? 0;
  const { command, remarks } = await ask("command", { ...panel.choice, side, view: picture.view });
  const isCopied = await navigator.clipboard.writeText(command).then(() => true, () => false);
  $("dialog h2").textContent = isCopied ? "Copied to the clipboard" : "Select this, and copy it";
  $("dialog code").textContent = command;
  fillList($("dialog ul"), remarks);
  $("dialog").showModal();
}

picture.addEventListener("move", () => {
  const percent = 100 * picture.zoom();
  $("#zoom").textContent = `${percent.toFixed(percent < 10 ? 1 : 0)}%`;
});
picture.addEventListener("rest", () => {
  const { x, y } = picture.viewport.getCenter();
  history.replaceState(null, "", `#${Math.round(x)},${Math.round(y)},${Number(picture.zoom().toPrecision(4))}`);
  measure();
});
picture.addEventListener("load", () => {
  const { progress } = picture, isWhole = $("main").ariaBusy === "false";
  $("#reading").hidden = progress === 1;
  $("#reading progress").value = progress;
  $("#reading span").textContent = `${Math.floor(100 * progress)}%`;
  $("#hint").hidden = !names.length || progress < 1 || picture.level < facts.sourceLevel;
  if (needsMeasuring && (isWhole || progress < 1)) {
    needsMeasuring = false;
    measure();
  }
  // A stretch that came from a part of the file is chosen again as more is read.
  const { look } = panel;
  if (look === picture.look && look.sampled < 1 && picture.scanned >= Math.min(look.sampled + 0.25, 1)) {
    look.sampled = 1;
    panel.fit();
  }
});

document.title = `${facts.name} \u00b7 dasksr view`;
$("h1").textContent = $("h1").title = facts.name;
for (const [select, side] of [[$("#left"), baseline > 1 ? 0 : baseline], [$("#right"), Number(baseline > 1)]]) {
  select.append(...names.map((name, number) => new Option(name, number)));
  select.value = side;
  select.onchange = () => panel.draw();
}
$("#comparing").hidden = !names.length;
$("#in").onclick = () => picture.zoomTo(picture.zoom(false) * 2);
$("#out").onclick = () => picture.zoomTo(picture.zoom(false) / 2);
$("#zoom").onclick = () => picture.zoomTo(1);
$("#fit").onclick = () => picture.viewport.goHome();
$("#copy").onclick = newestOnly(copyCommand);
$("#again").onclick = () => panel.fit({ keeps: true });
$("#dismiss").onclick = () => showFault("");
window.onhashchange = goToAddress;
addSlider(picture);
await panel.fit();
addReadout(picture, panel, sides);
if (window === window.top) picture.viewer.canvas.focus(); // In a notebook, the cell keeps the keys.
