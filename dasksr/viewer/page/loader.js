// Fetching tiles. OpenSeadragon asks for every level on the way to a zoom and never takes a
// request back, so its requests wait here, and are sent only while their tiles are wanted.

import { request, showFault } from "./server.js";

const AT_ONCE = 5; // A browser opens six connections to a server, and the readout needs one.
const PAUSE = 100; // In milliseconds, before a tile that is not whole is asked for again.

export class Loader {
  entries = new Set();

  /** `urgency(tile)` is 0 for a tile that is not wanted. `changed` is called after each answer. */
  constructor(urgency, changed) {
    Object.assign(this, { urgency, changed });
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
      // OpenSeadragon empties the canvas of a tile that it drops, and later asks anew.
      if ((entry.progress === 1 && tile.loaded) || entry.canvas?.width === 0) this.entries.delete(entry);
      else if (entry.urgency) wanted.push(entry);
      else entry.sent?.abort();
    }
    wanted.sort((a, b) => b.urgency - a.urgency || a.notBefore - b.notBefore
      || a.job.tile.squaredDistance - b.job.tile.squaredDistance);
    let free = AT_ONCE - wanted.filter((entry) => entry.sent).length;
    for (const entry of wanted) {
      // To finish the backdrop may take reading the whole file, which must not slow the view.
      if (entry.progress !== null && entry.urgency < wanted[0].urgency) continue;
      const isDue = !entry.sent && entry.progress !== 1 && entry.notBefore <= performance.now();
      if (isDue && free-- > 0) this.#send(entry);
    }
    return wanted;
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

  /** OpenSeadragon gets the canvas once. A later answer is painted over the one before. */
  #paint(entry, draw) {
    const isNew = !entry.canvas, { width, height } = entry.job.tile.sourceBounds;
    entry.canvas ??= Object.assign(document.createElement("canvas"), {
      width: Math.ceil(width), height: Math.ceil(height),
    });
    const context = entry.canvas.getContext("2d");
    if (!isNew) context.clearRect(0, 0, entry.canvas.width, entry.canvas.height);
    draw(context);
    if (isNew) entry.job.finish(context, null, "context2d");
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
