// One plot on a canvas: drawing it, zooming and panning, and turning the mouse into changes.
// A point is [x, y, class], in the pixels of the scene.

const REACH = 10; // Screen pixels within which a click is on a point.
const DRAG = 4; // Screen pixels that a hand may slip in a click.
const MARGIN = 42; // Screen pixels around a fitted plot, which the hints lie in.
const SMALL_PLOT = 320; // Scene pixels. Objects on the edge of a smaller plot reach far out of it,
const CONTEXT = 1.6; // so this many times its side is shown.
const MOST_FITTED_ZOOM = 5; // A small plot is not enlarged into a blur.
const MOST_ZOOM = 32;
const CROWDED = 150; // Points in a plot, from which they are drawn smaller.

export class PlotCanvas {
  /** `on` has `add(x, y)`, `remove(point)`, `move(point, x, y)`, `outside()` and `hiddenClick()`. */
  constructor(canvas, on) {
    this.canvas = canvas;
    this.context = canvas.getContext("2d", { alpha: false });
    this.on = on;
    this.plot = null;
    this.colours = new Map();
    this.arePointsHidden = false;
    this.zoom = 1;
    this.centre = [0, 0];
    this.isFitted = true;
    this.pointer = null; // Where the mouse is, on the screen.
    this.press = null;
    this.isDrawDue = false;
    new ResizeObserver(() => this.resize()).observe(canvas);
    canvas.addEventListener("pointerdown", (event) => this.pressed(event));
    canvas.addEventListener("pointermove", (event) => this.moved(event));
    canvas.addEventListener("pointerup", (event) => this.released(event));
    canvas.addEventListener("pointercancel", () => this.forgetPointer());
    canvas.addEventListener("pointerleave", () => this.forgetPointer());
    canvas.addEventListener("wheel", (event) => this.scrolled(event), { passive: false });
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  }

  /** `plot` has `picture`, `window`, `bounds`, `rings` and `points`. */
  show(plot) {
    const isElsewhere = String(plot?.window) !== String(this.plot?.window) || plot?.key !== this.plot?.key;
    this.plot = plot;
    if (plot) {
      this.outline = new Path2D(plot.rings.map((ring) => `M${ring.join("L")}Z`).join(""));
      if (isElsewhere) {
        this.press = null;
        this.fit();
      }
    }
    this.redraw();
  }

  resize() {
    this.width = this.canvas.clientWidth;
    this.height = this.canvas.clientHeight;
    this.canvas.width = Math.round(this.width * devicePixelRatio);
    this.canvas.height = Math.round(this.height * devicePixelRatio);
    if (this.isFitted) this.fit();
    this.draw();
  }

  fittedZoom() {
    const [left, top, right, bottom] = this.plot.bounds;
    const shown = (side) => Math.max(side, Math.min(CONTEXT * side, SMALL_PLOT));
    const across = (this.width - 2 * MARGIN) / shown(right - left);
    const down = (this.height - 2 * MARGIN) / shown(bottom - top);
    return Math.max(0.01, Math.min(across, down, MOST_FITTED_ZOOM));
  }

  fit() {
    if (!this.plot) return;
    const [left, top, right, bottom] = this.plot.bounds;
    this.zoom = this.fittedZoom();
    this.centre = [(left + right) / 2, (top + bottom) / 2];
    this.isFitted = true;
    this.redraw();
  }

  /** The ground under `about`, a place on the screen, stays there. */
  zoomBy(factor, about = [this.width / 2, this.height / 2]) {
    if (!this.plot) return;
    const ground = this.toScene(about);
    this.zoom = Math.min(MOST_ZOOM, Math.max(this.fittedZoom() / 2, this.zoom * factor));
    this.bring(ground, about);
  }

  bring([x, y], [screenX, screenY]) {
    const [left, top, right, bottom] = this.plot.window;
    const between = (low, value, high) => Math.min(high, Math.max(low, value));
    this.centre = [
      between(left, x - (screenX - this.width / 2) / this.zoom, right),
      between(top, y - (screenY - this.height / 2) / this.zoom, bottom),
    ];
    this.isFitted = false;
    this.redraw();
  }

  toScene([x, y]) {
    const [centreX, centreY] = this.centre;
    return [centreX + (x - this.width / 2) / this.zoom, centreY + (y - this.height / 2) / this.zoom];
  }

  toScreen([x, y]) {
    const [centreX, centreY] = this.centre;
    return [(x - centreX) * this.zoom + this.width / 2, (y - centreY) * this.zoom + this.height / 2];
  }

  holds([x, y]) {
    this.context.resetTransform();
    return this.context.isPointInPath(this.outline, x, y, "evenodd");
  }

  /** The point under the mouse, if any. */
  hovered() {
    if (!this.plot || !this.pointer || this.arePointsHidden) return null;
    const [x, y] = this.toScene(this.pointer);
    let nearest = null;
    let least = Math.min(REACH, 2 * this.radius()) / this.zoom;
    for (const point of this.plot.points) {
      const distance = Math.hypot(point[0] - x, point[1] - y);
      if (distance <= least) [nearest, least] = [point, distance];
    }
    return nearest;
  }

  radius() {
    const isCrowded = this.plot.points.length > CROWDED && this.zoom < 2 * this.fittedZoom();
    return isCrowded ? 3.5 : 5.5;
  }

  follow(event) {
    const box = this.canvas.getBoundingClientRect();
    this.pointer = [event.clientX - box.left, event.clientY - box.top];
    this.redraw();
  }

  forgetPointer() {
    this.pointer = this.press = null;
    this.redraw();
  }

  pressed(event) {
    if (!this.plot || !event.isPrimary) return;
    this.follow(event);
    this.canvas.setPointerCapture(event.pointerId);
    const isLeft = event.button === 0;
    const point = isLeft ? this.hovered() : null;
    const ground = this.toScene(this.pointer);
    this.press = { start: this.pointer, ground, point, isLeft, isDrag: false };
  }

  moved(event) {
    this.follow(event);
    const { press, pointer } = this;
    if (!press) return;
    press.isDrag ||= Math.hypot(pointer[0] - press.start[0], pointer[1] - press.start[1]) > DRAG;
    if (press.isDrag && !press.point) this.bring(press.ground, pointer);
  }

  released(event) {
    const { press } = this;
    this.press = null;
    this.follow(event);
    if (!press?.isLeft) return;
    const dropped = this.toScene(this.pointer);
    if (press.isDrag) {
      if (!press.point) return;
      // An object whose middle is outside the plot is not the plot's.
      if (this.holds(dropped)) this.on.move(press.point, ...dropped);
      else this.on.remove(press.point);
    } else if (this.arePointsHidden) this.on.hiddenClick();
    else if (press.point) this.on.remove(press.point);
    else if (this.holds(press.ground)) this.on.add(...press.ground);
    else this.on.outside();
  }

  scrolled(event) {
    event.preventDefault();
    this.follow(event);
    const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30);
    const doubling = event.ctrlKey ? 100 : 350; // A pinch comes as small steps with Ctrl.
    this.zoomBy(2 ** (-Math.max(-120, Math.min(120, pixels)) / doubling), this.pointer);
  }

  redraw() {
    if (this.isDrawDue) return;
    this.isDrawDue = true;
    requestAnimationFrame(() => this.draw());
  }

  draw() {
    this.isDrawDue = false;
    const { context, plot, press } = this;
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.fillStyle = getComputedStyle(this.canvas).getPropertyValue("--stage");
    context.fillRect(0, 0, this.width, this.height);
    if (!plot) return;
    this.drawGround();
    const hovered = press ? press.point : this.hovered();
    if (!this.arePointsHidden) this.drawPoints(hovered);
    if (plot.metresAPixel) this.drawScale();
    this.canvas.style.cursor = press?.isDrag ? "grabbing" : hovered ? "pointer" : "";
  }

  drawGround() {
    const { context, plot } = this;
    const [left, top, right, bottom] = plot.window;
    const origin = this.toScreen([left, top]);
    context.imageSmoothingQuality = this.zoom < 1 ? "medium" : "low";
    context.drawImage(plot.picture, ...origin, (right - left) * this.zoom, (bottom - top) * this.zoom);
    // The canvas draws in single precision, so the outline is taken to the screen beforehand.
    const edge = new Path2D(
      plot.rings.map((ring) => `M${ring.map((xy) => this.toScreen(xy)).join("L")}Z`).join(""),
    );
    const surroundings = new Path2D(edge);
    surroundings.rect(0, 0, this.width, this.height);
    context.fillStyle = "#1115188c";
    context.fill(surroundings, "evenodd");
    context.strokeStyle = plot.isChecked ? "#4fd18b" : "#ffffffd0";
    context.lineWidth = plot.isChecked ? 2 : 1.25;
    context.stroke(edge);
  }

  drawPoints(hovered) {
    const { context, press } = this;
    const radius = this.radius();
    const isDragged = (point) => press?.isDrag && String(point) === String(press.point);
    const dot = (place, size, colour) => {
      context.beginPath();
      context.arc(...place, size, 0, 2 * Math.PI);
      context.fillStyle = colour;
      context.fill();
    };
    for (const point of this.plot.points) {
      const place = isDragged(point) ? this.pointer : this.toScreen(point);
      if (point === hovered) dot(place, radius + 5, "#ffffff90");
      dot(place, radius + 1, "#000000d0");
      dot(place, radius - 0.5, this.colours.get(point[2]) ?? "#ffffff");
    }
  }

  drawScale() {
    const { context } = this;
    const metresAPixel = this.plot.metresAPixel / this.zoom;
    const most = 110 * metresAPixel;
    const power = 10 ** Math.floor(Math.log10(most));
    const metres = power * [5, 2, 1].find((step) => step * power <= most);
    const [left, bottom] = [16, this.height - 14];
    context.fillStyle = "#111518c0";
    context.fillRect(left - 6, bottom - 22, metres / metresAPixel + 12, 28);
    context.fillStyle = "#e9eef2";
    context.fillRect(left, bottom - 2, metres / metresAPixel, 2);
    context.font = "11px system-ui, sans-serif";
    context.fillText(`${metres.toLocaleString("en")} m`, left, bottom - 8);
  }
}
