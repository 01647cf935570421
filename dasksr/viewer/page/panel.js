// The controls for plane, bands and stretch.

import { $, ask, changing, fillList } from "./server.js";

const copyOf = (template) => $(template).content.firstElementChild.cloneNode(true);

export class Panel {
  /** Without bands, the server picks them. */
  bands = [];
  /** What the server says of the plane and the bands. Its `ranges` are the stretch, and `sampled`
   * is the share of the file that had been read when they were chosen. */
  look = null;

  /** `draw` shows the picture anew, and `view` gives what is on screen. */
  constructor(facts, draw, view) {
    Object.assign(this, { facts, draw, plane: facts.axes.map((axis) => axis.start) });
    facts.axes.forEach((axis, number) => axis.length > 1 && this.#addAxis(axis, number));
    $("#automatic").onclick = () => this.fit();
    $("#to-view").onclick = () => this.fit({ view: view() });
    $("#classes input").onchange = (event) => {
      this.look.byClass = event.target.checked;
      this.#fill();
      draw();
    };
    $("#display").onclick = () => {
      $("#panel").hidden = !$("#panel").hidden;
      $("#display").ariaExpanded = !$("#panel").hidden;
    };
  }

  get choice() {
    return { plane: this.plane, bands: this.bands };
  }

  /** Of the tiles. */
  get query() {
    const stretch = this.look.byClass ? "classes" : this.look.ranges.flat();
    return new URLSearchParams({ ...this.choice, stretch });
  }

  /** Another plane keeps the stretch, so that planes can be compared. */
  fit = changing(async ({ view = "", keeps = false } = {}) => {
    const choice = String(Object.values(this.choice)), look = await ask("look", { ...this.choice, view });
    if (choice !== String(Object.values(this.choice))) return; // A newer call follows.
    const { ranges, byClass, sampled, bands } = this.look ?? {};
    const isKept = keeps && sampled === 1 && String(bands) === String(look.bands);
    this.look = isKept ? { ...look, ranges, byClass, sampled } : look;
    this.#fill();
    await this.draw();
  });

  #addAxis(axis, number) {
    const row = copyOf("#axis"), [name, input, output] = row.children;
    name.textContent = axis.name;
    Object.assign(input, { max: axis.length - 1, value: axis.start });
    output.value = axis.start;
    input.oninput = () => {
      output.value = this.plane[number] = input.valueAsNumber;
      this.fit({ keeps: true });
    };
    $("#planes").append(row);
    $("#planes").hidden = false;
  }

  #fill() {
    const { look, facts } = this, count = Math.min(facts.bands.length, 3);
    const focused = [...$("#bands").querySelectorAll("select")].indexOf(document.activeElement);
    $("#bands").replaceChildren(...Array.from({ length: count }, (_, n) => this.#bandRow(n)));
    $("#bands").querySelectorAll("select")[focused]?.focus();
    $("#channels").hidden = !count;
    $("#stretch").hidden = look.byClass || !look.ranges.length;
    $("#classes").hidden = !look.takesClasses;
    $("#classes input").checked = look.byClass;
    fillList($("#notes"), [...facts.notes, ...look.notes]);
    $("#display").hidden = !count && $("#planes").hidden && !$("#notes").children.length;
  }

  #bandRow(place) {
    const { look } = this, row = copyOf("#band"), [swatch, select, ...ends] = row.children;
    swatch.style.background = look.colors[place] ? `#${look.colors[place]}` : "none";
    select.ariaLabel = `Band ${place + 1}`;
    select.append(...this.facts.bands.map((name, n) => new Option(name, n + 1)));
    if (place) select.append(new Option("None", 0));
    select.value = look.bands[place] ?? 0;
    select.onchange = () => {
      const chosen = [...$("#bands").querySelectorAll("select")].map((each) => Number(each.value));
      this.bands = chosen.filter(Boolean);
      this.fit();
    };
    const range = look.byClass ? null : look.ranges[place];
    ends.forEach((input, end) => {
      input.hidden = !range;
      input.ariaLabel = `${end ? "High" : "Low"} end of band ${place + 1}`;
      input.value = range ? Number(range[end].toPrecision(6)) : "";
      input.onchange = () => {
        if (Number.isFinite(input.valueAsNumber) && input.valueAsNumber !== range[1 - end]) {
          [range[end], look.sampled] = [input.valueAsNumber, 1];
          this.draw();
        } else input.value = range[end];
      };
    });
    return row;
  }
}
