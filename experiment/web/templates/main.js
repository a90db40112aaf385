// Connects the page's elements to experiment/web/browser/session.py.

const getElement = (id) => document.getElementById(id);
const configJson = getElement("config").textContent;
const config = JSON.parse(configJson);
const renderer = new CanvasRenderer(document.querySelector("canvas"), JSON.parse(getElement("icons").textContent));
const input = new InputCollector(renderer);
let session, store, frameRequest;

function setState(state) {
  document.body.dataset.state = state;
  input.setEnabled(state === "running");
  cancelAnimationFrame(frameRequest);
  if (state === "paused") {
    getElement("saved").hidden = true;
    getElement("save-unfinished").hidden = !session.has_results;
  }
  if (state === "running") frameRequest = requestAnimationFrame(showFrame);
  else document.querySelector(`#${state} button`)?.focus();
}

function showError(error) {
  getElement("error-details").textContent = String(error).trim().split("\n").pop();
  setState(session ? "failed" : "unsupported");
  console.error(error);
}

function showFrame(timestamp) {
  frameRequest = requestAnimationFrame(showFrame);
  if (session.step(timestamp, JSON.stringify(input.takeEvents()))) return;
  setState("finished");
  saveResults();
}

function pause() {
  if (document.body.dataset.state === "running") setState("paused");
}

async function storeFiles(textsByName) {
  if (!(await store.storeFiles(textsByName))) setState("superseded");
}

function saveResults() {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([session.build_results_json()], { type: "application/json" }));
  link.download = session.build_results_file_name();
  link.click();
  for (const element of document.querySelectorAll(".file-name")) element.textContent = link.download;
  getElement("saved").hidden = false;
}

function createStore(database, participant) {
  // A page with other protocols cannot resume these runs.
  return new PracticeStore(database, [config.study_name, participant, config.visit, JSON.stringify(config.protocols)]);
}

async function updateWelcomeText(database) {
  const hasFiles = await createStore(database, getElement("participant").value).hasFiles();
  getElement("first-visit").hidden = hasFiles;
  getElement("return-visit").hidden = !hasFiles;
}

async function startSession(PracticeSession, database, participant) {
  store = createStore(database, participant);
  const record = await store.claimRecord();
  const host = {
    browser: navigator.userAgent,
    computer_id: record.computerId,
    measure_text: (fontSize, text) => renderer.measureText(fontSize, text),
    draw: (commandsJson) => renderer.draw(JSON.parse(commandsJson)),
    store_files: (json) => void storeFiles(JSON.parse(json)),
  };
  globalThis.session = session = PracticeSession(configJson, participant, JSON.stringify(record.files), host, "/logs");
  setState(document.hidden ? "paused" : "running");
}

async function loadRuntimeAndEnableStart() {
  getElement("participant").value ||= sessionStorage.getItem("risklearn-participant") ?? "";
  const database = await openDatabase();
  await updateWelcomeText(database);
  getElement("participant").oninput = () => updateWelcomeText(database);
  const [pyodide] = await Promise.all([startPython(), document.fonts.load("1em task")]);
  globalThis.pyodide = pyodide; // like `session`, for inspection in the browser's console
  const { PracticeSession } = pyodide.pyimport("experiment.web.browser.session");
  getElement("welcome").onsubmit = (event) => {
    event.preventDefault();
    const field = getElement("participant");
    field.value = field.value.trim().replace(/^sub-/i, "");
    getElement("invalid-id").hidden = field.checkValidity();
    if (!field.checkValidity()) return;
    getElement("start").disabled = true;
    sessionStorage.setItem("risklearn-participant", field.value);
    startSession(PracticeSession, database, field.value);
  };
  getElement("start").disabled = false;
  if (getElement("participant").value) getElement("start").focus();
}

addEventListener("error", (event) => showError(event.error));
addEventListener("unhandledrejection", (event) => showError(event.reason));
addEventListener("blur", pause);
addEventListener("keydown", (event) => event.key === "Escape" && pause());
document.addEventListener("visibilitychange", () => document.hidden && pause());
getElement("pause").onclick = pause;
getElement("continue").onclick = async () => {
  setState("running");
  await storeFiles({}); // detects another tab that took over during the pause
};
getElement("save").onclick = getElement("save-unfinished").onclick = saveResults;
getElement("repeat").onclick = () => {
  session.start_next_round();
  setState("running");
};
if (document.body.dataset.state === "welcome") loadRuntimeAndEnableStart();
