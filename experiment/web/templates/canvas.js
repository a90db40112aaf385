// Draws the commands of experiment/web/browser/drawing.py.

const VIEWPORT_HEIGHT = 1000;
const VIEWPORT_WIDTH = (VIEWPORT_HEIGHT * 4) / 3;

class CanvasRenderer {
  constructor(canvas, iconPolygons) {
    this.canvas = canvas;
    this.context = canvas.getContext("2d");
    this.commands = [];
    this.iconPolygons = iconPolygons;
    this.iconImages = new Map();
    new ResizeObserver(() => this.resize()).observe(canvas);
  }

  resize() {
    this.iconImages.clear();
    this.canvas.width = Math.round(this.canvas.clientWidth * devicePixelRatio);
    this.canvas.height = Math.round(this.canvas.clientHeight * devicePixelRatio);
    this.draw(this.commands);
  }

  // Returns a point of the window in viewport heights from the viewport's center, with y up.
  convertToScenePoint(clientX, clientY) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    const viewportHeight = Math.min(height, (width * VIEWPORT_HEIGHT) / VIEWPORT_WIDTH) || 1;
    return [(clientX - left - width / 2) / viewportHeight, (top + height / 2 - clientY) / viewportHeight];
  }

  measureText(fontSize, text) {
    this.context.font = `${fontSize}px task`;
    return this.context.measureText(text).width;
  }

  draw(commands) {
    const { canvas, context } = this;
    this.scale = Math.min(canvas.width / VIEWPORT_WIDTH, canvas.height / VIEWPORT_HEIGHT);
    this.commands = commands;
    context.resetTransform();
    context.clearRect(0, 0, canvas.width, canvas.height);
    context.setTransform(this.scale, 0, 0, this.scale, canvas.width / 2, canvas.height / 2);
    context.textAlign = "left";
    const drawers = { box: this.drawBox, arc: this.drawArc, icon: this.drawIcon, text: this.drawText };
    for (const [name, color, ...values] of commands) {
      context.fillStyle = context.strokeStyle = color;
      drawers[name].apply(this, values);
    }
  }

  drawBox(x, y, width, height) {
    this.context.fillRect(x - width / 2, y - height / 2, width, height);
  }

  drawArc(x, y, radius, startAngle, endAngle, lineWidth) {
    this.context.lineWidth = lineWidth;
    this.context.beginPath();
    this.context.arc(x, y, radius, startAngle, endAngle);
    this.context.stroke();
  }

  drawIcon(x, y, name, size) {
    const sizePx = Math.max(1, Math.round(size * this.scale));
    const key = `${name} ${sizePx} ${this.context.fillStyle}`;
    if (!this.iconImages.has(key)) this.iconImages.set(key, this.renderIcon(name, sizePx, this.context.fillStyle));
    this.context.drawImage(this.iconImages.get(key), x - size / 2, y - size / 2, size, size);
  }

  renderIcon(name, sizePx, color) {
    const image = Object.assign(document.createElement("canvas"), { width: sizePx, height: sizePx });
    const context = image.getContext("2d");
    context.setTransform(sizePx / 2, 0, 0, -sizePx / 2, sizePx / 2, sizePx / 2);
    context.fillStyle = color;
    for (const [isEraser, points] of this.iconPolygons[name]) {
      context.globalCompositeOperation = isEraser ? "destination-out" : "source-over";
      context.beginPath();
      for (const point of points) context.lineTo(...point);
      context.fill();
    }
    return image;
  }

  drawText(left, middle, text, fontSize, direction) {
    this.context.font = `${fontSize}px task`;
    this.context.direction = direction;
    const { fontBoundingBoxAscent, fontBoundingBoxDescent } = this.context.measureText("");
    this.context.fillText(text, left, middle + (fontBoundingBoxAscent - fontBoundingBoxDescent) / 2);
  }
}
