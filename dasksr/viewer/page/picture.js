// The picture itself: OpenSeadragon, with a layer on each side of the split. Its viewport counts
// in output pixels.

import { Loader } from "./loader.js";
import { $, changes } from "./server.js";

const { Point, Rect } = OpenSeadragon;
/** A level is drawn once each of its pixels covers this share of one of the screen. */
const LEAST_RATIO = 0.7;
const MOST_ZOOM = 32;

/** It puts the edges of tiles on the screen's pixels, so that they are neither blurred nor apart. */
class SharpDrawer extends OpenSeadragon.CanvasDrawer {
  minimumOverlapRequired() {
    return false;
  }

  draw(layers) {
    const density = OpenSeadragon.pixelDensityRatio;
    const snapped = (point) => point.apply((n) => Math.round(n * density + 1e-3) / density);
    for (const { tile } of layers.flatMap((layer) => layer.getTilesToDraw())) {
      const end = snapped(tile.position.plus(tile.size));
      tile.position = snapped(tile.position);
      tile.size = end.minus(tile.position);
    }
    super.draw(layers);
  }
}

/** It sends "move" with each change of view, "rest" after the last, and "load" as tiles come. */
export class Picture extends EventTarget {
  split = 0.5;
  /** The share that has been read of what the view needs, and of the whole plane. */
  progress = 1;
  scanned = 0;
  #layers = [];
  /** The layers before a change of bands or plane. They stay until the new ones are there. */
  #retired = [];
  #loader = new Loader({
    urgency: (tile) => this.#urgency(tile),
    changed: () => this.#load(false),
    repainted: () => this.viewer.forceRedraw(),
  });

  constructor(facts) {
    super();
    this.facts = facts;
    this.viewer = OpenSeadragon({
      element: $("#picture"), drawer: SharpDrawer, showNavigationControl: false,
      minPixelRatio: LEAST_RATIO, maxZoomPixelRatio: MOST_ZOOM, smoothTileEdgesMinZoom: Infinity,
      maxTilesPerFrame: 1000, maxImageCacheCount: 50 * 1024 ** 2 / facts.tileSide ** 2,
      timeout: 2 ** 31 - 1, animationTime: 0.4, zoomPerScroll: 1.4, minZoomImageRatio: 0.5,
      preserveImageSizeOnResize: true, preserveViewport: true,
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
    });
    const { viewer } = this;
    this.viewport = viewer.viewport;
    viewer.canvas.setAttribute("aria-label", "The image. Arrow keys move it, and + and - zoom.");
    viewer.addHandler("viewport-change", () => this.#moved());
    viewer.addHandler("update-viewport", () => this.#load(true));
    viewer.addHandler("animation-finish", () => this.dispatchEvent(new Event("rest")));
    viewer.addHandler("canvas-key", (event) => this.#pressed(event));
  }

  /** OpenSeadragon's own keys for zooming suit one keyboard, and its letters turn the image. */
  #pressed(event) {
    const { key, ctrlKey, metaKey } = event.originalEvent, now = this.zoom(false);
    const zoom = { "+": 2 * now, "=": 2 * now, "-": now / 2, 1: 1 }[key];
    event.preventDefaultAction = !(key.startsWith("Arrow") || key === "0");
    if (zoom && !ctrlKey && !metaKey) this.zoomTo(zoom);
  }

  /** Draw these sides, with a `query` that chooses plane, bands and stretch. */
  async show(look, sides, query) {
    const isNew = String(look.size) !== String(this.look?.size);
    const layers = await Promise.all(sides.map((side) => this.#addLayer(look, side, query)));
    for (const layer of this.#layers) this.#loader.forget(layer.source);
    this.#remove(this.#retired.length ? this.#layers : []);
    this.#retired = this.#retired.length ? this.#retired : this.#layers;
    [this.#layers, this.look, this.scanned] = [layers, look, 0];
    $("#picture").classList.toggle("transparent", look.isTransparent);
    if (isNew) {
      this.#remove(this.#retired);
      this.viewport.goHome(true);
    }
    this.#moved();
    this.viewer.forceRedraw();
  }

  #addLayer(look, side, query) {
    const [width, height] = look.size, top = look.levels - 1;
    const tileSource = {
      width, height, tileSize: this.facts.tileSide, minLevel: 0, maxLevel: top,
      getTileUrl: (level, x, y) => `tiles/${side}/${top - level}/${x}_${y}.png?${query}`,
      getTileHashKey: () => crypto.randomUUID(), // Layers share no tile, as one may be repainted.
      hasTransparency: () => look.isTransparent,
      downloadTileStart: (job) => this.#loader.add(job),
    };
    return new Promise((resolve) => {
      this.viewer.addTiledImage({ tileSource, width, success: ({ item }) => resolve(item) });
    });
  }

  #remove(layers) {
    for (const layer of layers.splice(0)) {
      this.#loader.forget(layer.source);
      this.viewer.world.removeItem(layer);
    }
  }

  /** The screen's pixels to each of the output's, now or at the end of the movement. */
  zoom(isNow = true) {
    const width = this.viewport.getContainerSize().x * OpenSeadragon.pixelDensityRatio;
    return width * this.viewport.getZoom(isNow);
  }

  /** The level that the view needs. Level 0 has the output's pixels. */
  get level() {
    const level = Math.ceil(Math.log2(LEAST_RATIO / this.zoom(false)));
    return Math.max(0, Math.min(level, this.look.levels - 1));
  }

  zoomTo(zoom, centre = null, immediately = false) {
    this.viewport.zoomBy(Math.min(zoom, MOST_ZOOM) / this.zoom(false), null, immediately);
    if (centre) this.viewport.panTo(new Point(...centre), immediately);
    this.viewport.applyConstraints(immediately);
  }

  /** The part of the image that is on screen, as X, Y, W and H. */
  get view() {
    const { x, y, width, height } = this.viewport.getBounds();
    const [left, top] = [x, y].map((n) => Math.floor(n + 1e-3));
    return [left, top, Math.ceil(x + width - 1e-3) - left, Math.ceil(y + height - 1e-3) - top];
  }

  setSplit(split) {
    this.split = split;
    this.#moved();
  }

  /** The part of `view` in which the left or the right layer is seen. */
  #part(view, place) {
    const [width, height] = this.look.size, least = 1e-3; // An empty clip has no bounds.
    const edge = Math.max(least, Math.min(view.x + this.split * view.width, width - least));
    if (this.#layers.length === 1) return new Rect(0, 0, width, height);
    return place ? new Rect(edge, 0, width - edge, height) : new Rect(0, 0, edge, height);
  }

  #moved() {
    if (!this.look) return;
    const view = this.viewport.getBounds(true);
    for (const layers of [this.#layers, this.#retired]) {
      layers.forEach((layer, place) => layer.setClip(this.#part(view, place)));
    }
    this.viewer.drawer.setImageSmoothingEnabled(this.zoom() < 1.999);
    this.dispatchEvent(new Event("move"));
  }

  /** 2 for a tile of the view, 1 for the backdrop that is seen until those come, and else 0. */
  #urgency(tile) {
    const place = this.#layers.indexOf(tile.tiledImage), level = this.look.levels - 1 - tile.level;
    if (place < 0) return 0;
    if (level !== this.level) return Number(tile.level === 0 && level >= this.facts.sourceLevel);
    const view = this.viewport.getBounds(), step = this.facts.tileSide * 2 ** level;
    const rects = [view, this.#part(view, place), new Rect(tile.x * step, tile.y * step, step, step)];
    const overlap = (start, length) =>
      Math.min(...rects.map((r) => r[start] + r[length])) - Math.max(...rects.map((r) => r[start]));
    return Math.min(overlap("x", "width"), overlap("y", "height")) > 0.01 ? 2 : 0;
  }

  #load(isDrawn) {
    if (!this.look) return;
    const wanted = this.#loader.update(), waiting = wanted.filter((entry) => entry.urgency === 2);
    const isMoving = !this.viewport.getBounds(true).equals(this.viewport.getBounds());
    const isBusy = waiting.length > 0 || isMoving || changes.size > 0;
    if (isBusy || isDrawn) $("main").ariaBusy = isBusy;
    else if ($("main").ariaBusy === "true") this.viewer.forceRedraw();
    const isAnswered = waiting.every((entry) => entry.progress !== null);
    if (isDrawn && !isMoving && isAnswered) this.#remove(this.#retired);

    const least = (entries, unknown) => Math.min(1, ...entries.map((e) => e.progress ?? unknown));
    this.progress = least(waiting, 1);
    if (isDrawn) this.scanned = least(wanted.filter((entry) => entry.job.tile.level === 0), 0);
    this.dispatchEvent(new Event("load"));
  }
}
