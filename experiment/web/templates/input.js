// Collects the arrow keys, Enter, the on-screen arrows and the pointer, for experiment/web/browser/backend.py.

const KEY_NAMES = { ArrowLeft: "left", ArrowRight: "right", ArrowUp: "up", ArrowDown: "down", Enter: "return" };

class InputCollector {
  constructor(renderer) {
    this.renderer = renderer;
    this.events = [];
    this.isEnabled = false;
    this.heldKeys = new Set();
    this.lastPointerEvent = null; // of the one pointer that is down on the canvas

    for (const [type, isDown] of [["keydown", true], ["keyup", false]]) {
      addEventListener(type, (event) => {
        const keyName = KEY_NAMES[event.key];
        if (!keyName || !this.isEnabled) return;
        event.preventDefault();
        if (!event.repeat) this.addKeystroke(event.timeStamp, keyName, isDown);
      });
    }
    for (const side of ["left", "right"]) {
      const button = document.getElementById(side);
      button.onpointerdown = (event) => {
        button.setPointerCapture(event.pointerId);
        this.addKeystroke(event.timeStamp, side, true);
      };
      button.onpointerup = button.onpointercancel = (event) => this.addKeystroke(event.timeStamp, side, false);
    }
    const { canvas } = renderer;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.addPointerEvent("down", event);
    };
    canvas.onpointermove = (event) => this.isTracked(event) && this.addPointerEvent("move", event);
    canvas.onpointerup = (event) => this.isTracked(event) && this.addPointerEvent("up", event);
    canvas.onpointercancel = (event) => this.isTracked(event) && this.releasePointer(event.timeStamp);
    // A long touch would open a menu, and a click would leave the focus on a button for the space bar.
    const main = document.getElementById("running");
    main.oncontextmenu = main.onmousedown = (event) => event.preventDefault();
  }

  isTracked(event) {
    return event.pointerId === this.lastPointerEvent?.pointerId;
  }

  addKeystroke(timestamp, keyName, isDown) {
    if (this.heldKeys.has(keyName) === isDown) return;
    this.heldKeys[isDown ? "add" : "delete"](keyName);
    document.getElementById(keyName)?.classList.toggle("is-down", isDown);
    this.events.push(["key", timestamp, keyName, isDown]);
  }

  addPointerEvent(phase, { timeStamp, pointerId, clientX, clientY }) {
    const point = this.renderer.convertToScenePoint(clientX, clientY);
    this.lastPointerEvent = phase === "up" ? null : { pointerId, point };
    this.events.push(["pointer", timeStamp, phase, ...point]);
  }

  releasePointer(timestamp) {
    if (this.lastPointerEvent) this.events.push(["pointer", timestamp, "up", ...this.lastPointerEvent.point]);
    this.lastPointerEvent = null;
  }

  // A release that happens in another window never arrives, so disabling releases everything.
  setEnabled(isEnabled) {
    this.isEnabled = isEnabled;
    for (const keyName of this.heldKeys) this.addKeystroke(performance.now(), keyName, false);
    this.releasePointer(performance.now());
  }

  takeEvents() {
    return this.events.splice(0);
  }
}
