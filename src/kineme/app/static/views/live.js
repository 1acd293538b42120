// The Live screen: the camera, the skeleton and the counts.

import { getFileUrl, refresh, store } from "../api.js";
import { CameraStage } from "../camera.js";
import {
  createButton, createCheckbox, createField, createFileButton, createHeader, createNameInput, createSelect, h, setChildren,
} from "../dom.js";

const BEEP_HZ = 880;
const BEEP_S = 0.12;

export function mountLive(container) {
  const stage = new CameraStage();
  const count = h("p.count", { role: "status" }, 0);
  const movement = h("p.movement", null, "Ready");
  const reason = h("p.reason");
  const countsTable = h("table");
  const settings = h("form.stack", { onsubmit: (event) => event.preventDefault() });
  const actions = h("div.row");
  const soundCheckbox = createCheckbox("Sound on each repetition", { checked: localStorage.getItem("sound") === "true",
    onchange: (event) => localStorage.setItem("sound", event.target.checked) });
  let isRunning = false, previousTotal = 0, audioContext, settingsKey;

  function playBeep() {
    const oscillator = new OscillatorNode(audioContext, { frequency: BEEP_HZ });
    oscillator.connect(new GainNode(audioContext, { gain: 0.2 })).connect(audioContext.destination);
    oscillator.start();
    oscillator.stop(audioContext.currentTime + BEEP_S);
  }

  function showCounts(state) {
    if (count.textContent !== String(state.count)) setChildren(count, state.count);
    setChildren(movement, state.movement);
    setChildren(reason, state.reason).classList.toggle("problem", state.is_problem);
    setChildren(countsTable, state.counts.length > 1 && state.counts.map(([name, value]) =>
      h("tr", null, h("td", null, name), h("td", null, h("strong", null, value)))));
    if (state.total > previousTotal && soundCheckbox.firstChild.checked) playBeep();
    previousTotal = state.total;
  }

  async function start(videoUrl) {
    const values = Object.fromEntries(new FormData(settings));
    audioContext ??= new AudioContext();
    sessionStorage.setItem("person", values.person);
    showCounts({ count: 0, total: 0, movement: "Ready", reason: "", is_problem: false, counts: [] });
    setRunning(true);
    await stage.open({
      mode: "live", person: values.person, use_model: values.mode === "model",
      save_session: "save_session" in values, keep_video: "keep_video" in values,
    }, videoUrl);
  }

  async function stop() {
    const reply = stage.isStreaming ? await stage.sendCommand("stop").catch(() => null) : null;
    stage.close();
    if (reply?.counts) showCounts(reply);
    stage.setMessage(reply?.job_id ? h("p", null, "The session is being measured. It will appear under Sessions.") : "The camera is off.");
    setRunning(false);
    refresh();
  }

  function setRunning(nextIsRunning) {
    settings.inert = isRunning = nextIsRunning;
    update();
  }

  function renderSettings() {
    const { people, model_path: modelPath } = store.project;
    const modes = [modelPath && ["model", "The trained movements"], ["any", "Any repeated movement"]].filter(Boolean);
    const keepCheckbox = createCheckbox("Keep its video too", { name: "keep_video" });
    setChildren(settings,
      h("div.row.fields", null,
        createField("Count", createSelect(modes, null, { name: "mode" })),
        createField("Person", createNameInput("person", people, sessionStorage.getItem("person") ?? people[0] ?? "", false))),
      h("div.row", null, createCheckbox("Measure the session afterwards", { name: "save_session", checked: true,
        onchange: (event) => Object.assign(keepCheckbox.firstChild, { disabled: !event.target.checked, checked: false }) }), keepCheckbox));
  }

  function update() {
    const { people, model_path: modelPath, sample_video_path: samplePath } = store.project;
    const nextKey = JSON.stringify([people, modelPath]);
    if (!isRunning && nextKey !== settingsKey) {
      settingsKey = nextKey;
      renderSettings();
    }
    setChildren(actions, isRunning ? createButton("Stop", stop, "primary", { "data-key": "toggle" }) : [
      samplePath && createButton("Play the sample video", () => start(getFileUrl(samplePath))),
      createFileButton("Play a video", ([file]) => start(URL.createObjectURL(file)), "", { multiple: false, accept: "video/*" }),
      createButton("Start the camera", () => start(null), "primary", { "data-key": "toggle" }),
    ]);
  }

  stage.addEventListener("frame", ({ detail }) => { showCounts(detail); stage.setStatus(detail.framing); });
  stage.addEventListener("ended", stop);
  stage.addEventListener("failed", () => setRunning(false));
  stage.setMessage("Start the camera, and stand where your whole body is in view.");
  setChildren(container,
    createHeader("Live", "Count repetitions as they happen.", actions),
    h("div.columns", null, stage.element,
      h("section.card.stack.tight.scoreboard", { "aria-label": "Counts" }, movement, count, reason, countsTable, soundCheckbox)),
    h("section.card", null, settings),
    h("details.small.muted", null, h("summary", null, "For developers"),
      h("p", null, "Each movement is also sent as JSON to the WebSocket at ",
        h("code", null, new URL("ws/movements", location.href).href.replace("http", "ws")))));
  return { update, destroy: () => { stage.close(); audioContext?.close(); } };
}
