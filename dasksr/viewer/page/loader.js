// Fetching tiles. OpenSeadragon asks for every level on the way to a zoom and never takes a
// request back, so its requests wait here, and are sent only while their tiles are wanted.

import { request, showFault } from "./server.js";

const AT_ONCE = 5; // A browser opens six connections to a server, and the readout needs one.
const PAUSE = 100; // In milliseconds, before a tile that is not whole is asked for again.
const GATHERING = 150; // How long a tile may wait for others, to be drawn with them.

export class Loader {
  entries = new Set();
  #painted = [];
  #due = 0;

  /** `urgency(tile)` is 0 for a tile that is not wanted. `changed` must lead to an `update`. */
  constructor({ urgency, changed, repainted }) {
    Object.assign(this, { urgency, changed, repainted });
  }

  add(job) {
    this.entries.add({ job, progress: null, notBefore: 0, sent: null, canvas: null });
  }

  forget(source) {
    for (const entry of this.entries) {
      if (entry.job.source === source) {
        entry.sent?.abort();
        this.entries.delete(entry);
      }
    }
  }

  /** Send what is wanted and hang up on what is not. It gives the entries that are wanted. */
  update() {
    const wanted = [];
    for (const entry of this.entries) {
      const { tile } = entry.job;
      entry.urgency = this.urgency(tile);
      const isDone = entry.progress === 1 && tile.loaded && !this.#painted.includes(entry);
      // OpenSeadragon empties the canvas of a tile that it drops, and later asks anew.
      if (isDone || entry.canvas?.width === 0) this.entries.delete(entry);
      else if (entry.urgency) wanted.push(entry);
      else entry.sent?.abort();
    }
    wanted.sort((a, b) => b.urgency - a.urgency || a.notBefore - b.notBefore
      || a.job.tile.squaredDistance - b.job.tile.squaredDistance);
    this.#handOver(wanted.every((entry) => entry.progress !== null && !entry.sent));
    let free = AT_ONCE - wanted.filter((entry) => entry.sent).length;
    for (const entry of wanted) {
      // To finish the backdrop may take reading the whole file, which must not slow the view.
      if (entry.progress !== null && entry.urgency < wanted[0].urgency) continue;
      const isDue = !entry.sent && entry.progress !== 1 && entry.notBefore <= performance.now();
      if (isDue && free-- > 0) this.#send(entry);
    }
    return wanted;
  }

  /** Each new tile makes OpenSeadragon draw the whole screen, so it gets several at a time. */
  #handOver(isLast) {
    if (!this.#painted.length || (!isLast && performance.now() < this.#due)) return;
    for (const entry of this.#painted.splice(0)) {
      if (!this.entries.has(entry)) continue;
      if (!entry.isHandedOver) entry.job.finish(entry.canvas.getContext("2d"), null, "context2d");
      entry.isHandedOver = true;
    }
    this.repainted();
  }

  async #send(entry) {
    const { signal } = (entry.sent = new AbortController());
    try {
      const response = await request(entry.job.src, signal);
      if (response.status === 200) {
        const bitmap = await createImageBitmap(await response.blob());
        signal.throwIfAborted();
        this.#paint(entry, (context) => context.drawImage(bitmap, 0, 0));
        bitmap.close();
      }
      const fault = decodeURIComponent(response.headers.get("Fault") ?? "");
      if (fault) showFault(fault);
      entry.progress = Number(response.headers.get("Progress"));
      entry.notBefore = performance.now() + PAUSE;
      if (entry.progress < 1) setTimeout(this.changed, PAUSE + 5);
    } catch (error) {
      if (!signal.aborted) {
        showFault(error.message);
        this.#paint(entry, markDamaged);
        entry.progress = 1;
      }
    }
    entry.sent = null;
    this.changed();
  }

  /** A tile keeps one canvas. A later answer is painted over the one before. */
  #paint(entry, draw) {
    const isNew = !entry.canvas, { width, height } = entry.job.tile.sourceBounds;
    entry.canvas ??= Object.assign(document.createElement("canvas"), {
      width: Math.ceil(width), height: Math.ceil(height),
    });
    const context = entry.canvas.getContext("2d");
    if (!isNew) context.clearRect(0, 0, entry.canvas.width, entry.canvas.height);
    draw(context);
    if (this.#painted.push(entry) === 1) {
      this.#due = performance.now() + GATHERING;
      setTimeout(this.changed, GATHERING + 5);
    }
  }
}

function markDamaged(context) {
  const { width, height } = context.canvas;
  Object.assign(context, { fillStyle: "#3a1414", strokeStyle: "#7d1d1d", lineWidth: 3 });
  context.fillRect(0, 0, width, height);
  for (let x = -height; x < width; x += 32) {
    context.moveTo(x, height);
    context.lineTo(x + height, 0);
  }
  context.stroke();
}
