// The robot's trial loop in jsPsych, as the baseline of browser_timing.py.
// One canvas persists across screens, and each screen is drawn in animation frames.

const canvas = Object.assign(document.body.appendChild(document.createElement("canvas")), { width: 1024, height: 768 });
const context = canvas.getContext("2d");
const state = { robot: 0, target: 0, previousTarget: 0, rate: 0.5 };
const onsets = []; // in ms: the frame after a screen's first drawing, as in risklearn's logs

function drawScreen(name, fraction) {
  const target = name === "target" ? state.previousTarget + fraction * (state.target - state.previousTarget) : state.target;
  const robot = name === "robot" ? state.robot + fraction * state.rate * (state.target - state.robot) : state.robot;
  context.fillStyle = "#2e2e2e";
  context.fillRect(0, 0, 1024, 768);
  for (const [color, start, end] of [["#aaa", 0, 2 * Math.PI], ["#ffe028", Math.min(robot, target), Math.max(robot, target)]]) {
    Object.assign(context, { strokeStyle: color, lineWidth: 12 });
    context.beginPath();
    context.arc(512, 384, 290, start, end);
    context.stroke();
  }
  for (const [color, angle] of [["#ff5848", target], ["#4096ff", robot]]) {
    context.fillStyle = color;
    context.beginPath();
    context.arc(512 + 334 * Math.cos(angle), 384 + 334 * Math.sin(angle), 30, 0, 2 * Math.PI);
    context.fill();
  }
  context.fillStyle = "#fff";
  context.fillRect(343, 381, 338, 6);
  context.fillRect(333 + 338 * state.rate, 356, 20, 56);
}

class RobotScreenPlugin {
  static info = { name: "robot-screen", version: "1", parameters: {}, data: {} };

  constructor(jsPsych) {
    this.jsPsych = jsPsych;
  }

  trial(_element, { name, plannedStart, duration, compensatesDrift }) {
    const { pluginAPI } = this.jsPsych;
    const startTime = performance.now();
    let frameCount = 0;
    let frameRequest;
    const showFrame = (timestamp) => {
      if (frameCount++ === 1) onsets.push(timestamp);
      if (frameCount === 1 || name === "target" || name === "robot") drawScreen(name, (timestamp - startTime) / duration);
      frameRequest = requestAnimationFrame(showFrame);
    };
    frameRequest = requestAnimationFrame(showFrame);
    if (name === "target") Object.assign(state, { previousTarget: state.target, target: state.target + Math.random() - 0.5 });
    if (name === "slider") {
      const callback_function = ({ key }) => {
        state.rate = Math.min(1, Math.max(0, state.rate + (key === "arrowleft" ? -0.05 : 0.05)));
        drawScreen(name, 0);
      };
      pluginAPI.getKeyboardResponse({ callback_function, valid_responses: ["ArrowLeft", "ArrowRight"], persist: true });
    }
    // A screen's onset follows its timer by 1.5 frames on average.
    const deadline = compensatesDrift && onsets.length ? onsets[0] + plannedStart + duration - 25 : startTime + duration;
    pluginAPI.setTimeout(() => {
      cancelAnimationFrame(frameRequest);
      pluginAPI.cancelAllKeyboardResponses();
      if (name === "robot") state.robot += state.rate * (state.target - state.robot);
      this.jsPsych.finishTrial({ rate: state.rate });
    }, deadline - performance.now());
  }
}

// `screens` has a name, a planned start and a duration in ms for each screen.
async function runRobot(screens, compensatesDrift) {
  const jsPsych = jsPsychModule.initJsPsych({ display_element: document.body.appendChild(document.createElement("div")) });
  await jsPsych.run(
    screens.map(([name, plannedStart, duration]) => ({ type: RobotScreenPlugin, name, plannedStart, duration, compensatesDrift })),
  );
  window.finishedOnsets = onsets;
}
