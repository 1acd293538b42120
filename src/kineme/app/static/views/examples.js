// The Examples screen: movements, people, and the clips of each movement.

import { createSampleButton, perform, performOrReport, refresh, store, uploadFiles } from "../api.js";
import { CameraStage, runCountdown } from "../camera.js";
import {
  acceptDroppedFiles, createButton, createCheckbox, createEmptyState, createField, createFileButton, createHeader,
  createNameInput, createNotes, createSelect, formatCount, h, openDialog, openForm, setChildren,
} from "../dom.js";

const PAGE_SIZE = 21;
const MAX_PLAYING_COUNT = 28; // Browsers limit the number of video decoders.
// A browser has six connections to a server. Previews that wait for encoding must leave some to the user's actions.
const MAX_PREVIEW_REQUEST_COUNT = 2;

export function mountExamples(container) {
  const shownCounts = new Map();
  let tilesByKey = new Map();
  const player = createGridPlayer();

  function renderMovement(movement, clips, nextTiles) {
    const shownCount = shownCounts.get(movement.name) ?? PAGE_SIZE;
    const tiles = clips.toSorted((a, b) => Boolean(b.flag) - Boolean(a.flag)).slice(0, shownCount).map((clip) => {
      const key = JSON.stringify(clip);
      nextTiles.set(key, tilesByKey.get(key) ?? player.observe(createClipTile(clip)));
      return nextTiles.get(key);
    });
    const addFiles = (files) => openUploadForm(movement, files);
    const personCount = new Set(clips.map((clip) => clip.subject).filter(Boolean)).size;
    const summary = formatCount(clips.length, "clip") + (personCount ? ` of ${formatCount(personCount, "person", "people")}` : "");
    return acceptDroppedFiles(h("section.card.stack", { "aria-label": movement.name },
      h("div.row.spread", null,
        h("div.row", null, h("h2", null, movement.name), h("span.muted", null, summary),
          movement.grades.map((grade) => h("span.chip", null, grade))),
        h("div.row", null,
          createButton("Add grade", () => openGradeForm(movement), "quiet", { "data-key": `grade ${movement.name}` }),
          !clips.length && createButton("Remove", () => performOrReport("remove_movement", { name: movement.name }), "quiet"),
          createFileButton("Add files", addFiles),
          createButton("Record", () => openRecorder(movement), "primary", { "data-key": `record ${movement.name}` }))),
      clips.length ? h("div.clips", null, tiles)
        : h("p.muted", null, "Record about five repetitions with a short pause after each, or drop videos or event files here."),
      clips.length > shownCount && h("div", null, createButton(`Show more (${clips.length - shownCount})`, () => {
        shownCounts.set(movement.name, shownCount + 4 * PAGE_SIZE);
        update();
      }, "", { "data-key": `more ${movement.name}` }))), addFiles);
  }

  function update() {
    const { movements, people, clips, undo, examples_error: error, notes } = store.project;
    const nextTiles = new Map(), clipsByLabel = Map.groupBy(clips, (clip) => clip.label);
    const addMovementButton = createButton("Add movement", openMovementForm, movements.length ? "primary" : "");
    setChildren(container,
      createHeader("Examples", "Show kineme the movements that it should recognise.",
        undo && createButton(`Undo ${undo}`, () => performOrReport("undo_edit"), "", { "data-key": "undo" }),
        movements.length > 0 && addMovementButton),
      error && h("p.notice.error", { role: "alert" }, error),
      !movements.length && !error && createEmptyState(store.project.is_empty ? "Welcome to kineme" : "No movements yet",
        "Add a movement, such as a squat or a wave, and record a few repetitions. To count or measure without training, go straight to Live or Sessions.",
        createSampleButton(), addMovementButton),
      (people.length > 0 || movements.length > 0) && h("section.row", { "aria-label": "People" },
        h("span.muted", null, "People"),
        people.map((name) => h("span.chip", null, name,
          createButton("×", () => openRemovalForm(name), "quiet", { "aria-label": `Remove ${name}` }))),
        createButton("Add person", openPersonForm, "quiet")),
      movements.map((movement) => renderMovement(movement, clipsByLabel.get(movement.name) ?? [], nextTiles)),
      createNotes(notes));
    for (const [key, tile] of tilesByKey) if (!nextTiles.has(key)) player.release(tile);
    tilesByKey = nextTiles;
    player.resume();
  }

  return { update, destroy: () => tilesByKey.forEach(player.release) };
}

/** Loads the tiles that are in view, still images first, and plays them. */
function createGridPlayer() {
  const videosByTile = new Map(), imageQueue = new Set(), videoQueue = new Set(), visibleTiles = new Set();
  const isStill = matchMedia("(prefers-reduced-motion: reduce)").matches;
  let requestCount = 0;

  function stopTile(tile) {
    const video = videosByTile.get(tile);
    for (const collection of [videosByTile, imageQueue, videoQueue, visibleTiles]) collection.delete(tile);
    video?.removeAttribute("src");
    video?.load();
    video?.remove();
  }

  async function loadNextPreview() {
    const queue = imageQueue.size ? imageQueue : videoQueue, [tile] = queue;
    if (!tile || requestCount >= MAX_PREVIEW_REQUEST_COUNT) return;
    queue.delete(tile);
    const url = `${tile.dataset.preview}.${queue === imageQueue ? "jpg" : "mp4"}`;
    requestCount++;
    const response = await fetch(url, { method: "HEAD" }).catch(() => null); // The server encodes it now.
    requestCount--;
    if (response?.ok && queue === imageQueue) tile.querySelector("img").src = url;
    else if (response?.ok && visibleTiles.has(tile) && !videosByTile.has(tile) && videosByTile.size < MAX_PLAYING_COUNT) {
      const video = h("video", { src: url, autoplay: true, loop: true, playsinline: true });
      videosByTile.set(tile, tile.appendChild(Object.assign(video, { muted: true })));
    }
    loadNextPreview();
  }

  const observer = new IntersectionObserver((entries) => {
    for (const { target: tile, isIntersecting } of entries) {
      if (!isIntersecting) stopTile(tile);
      else if (tile.dataset.preview) {
        visibleTiles.add(tile);
        if (!tile.querySelector("img").src) imageQueue.add(tile);
        if (!isStill && !videosByTile.has(tile)) videoQueue.add(tile);
      }
    }
    for (let index = 0; index < MAX_PREVIEW_REQUEST_COUNT; index++) loadNextPreview();
  });
  return {
    observe(tile) { observer.observe(tile); return tile; },
    release(tile) { observer.unobserve(tile); stopTile(tile); },
    resume() { for (const video of videosByTile.values()) video.play().catch(() => {}); },
  };
}

function createClipTile(clip) {
  const caption = [clip.subject, clip.grade].filter(Boolean).join(" · ") || clip.name;
  const url = clip.is_available && `previews/clip/${clip.id}`;
  return h(clip.flag ? "button.clip.flagged" : "button.clip",
    { type: "button", title: clip.name, "data-key": clip.id, "data-preview": url, onclick: () => openClipEditor(clip) },
    clip.flag && h("span.badge", null, clip.flag),
    h("img", { alt: "" }),
    h("span.caption", null, caption));
}

function createTextField(label, name, attributes = {}) {
  return createField(label, h("input", { name, maxlength: 60, autocomplete: "off", required: true, ...attributes }));
}

function openMovementForm() {
  openForm("Add a movement", [
    createTextField("Name", "name", { placeholder: "squat" }),
    createTextField("Grades, if you want them, separated by commas", "grades", { required: false, maxlength: 300, placeholder: "none, partial, full" }),
  ], "Add", ({ name, grades }) => perform("add_movement", { name, grades: grades.split(",").filter((grade) => grade.trim()) }));
}

function openGradeForm(movement) {
  openForm(`Add a grade of ${movement.name}`, createTextField("Grade", "grade", { placeholder: "partial" }), "Add",
    ({ grade }) => perform("add_movement", { name: movement.name, grades: [grade] }));
}

function openPersonForm() {
  openForm("Add a person", [createTextField("Name or code", "name"),
    h("p.small.muted", null, "The name appears in file names. Use a code for a patient.")], "Add",
  (values) => perform("add_person", values));
}

function openRemovalForm(name) {
  openForm(`Remove ${name}?`,
    h("p", null, "This deletes all their clips, takes and sessions, and removes them from the models of this project. It cannot be undone."),
    "Remove for good", () => perform("remove_person", { name }), { isDestructive: true });
}

/** The fields that say who moves, and at which grade. */
function createAnnotationFields(movement, clip = null) {
  const { people, needs_person: needsPerson } = store.project;
  const person = clip ? clip.subject ?? "" : sessionStorage.getItem("person") ?? people[0] ?? "";
  return [
    needsPerson && createField("Person", createNameInput("subject", people, person)),
    movement.grades.length > 0 && createField("Grade", createSelect(movement.grades, clip?.grade, { name: "grade" })),
  ];
}

function openUploadForm(movement, files) {
  openForm(`Add ${formatCount(files.length, "file")} to ${movement.name}`, [
    createAnnotationFields(movement),
    createCheckbox("Cut into repetitions", { name: "split", checked: true }),
    h("p.small.muted", null, "A file in which nothing repeats is added whole."),
  ], "Add", (values) => { uploadFiles("example", files, { label: movement.name, ...values }); });
}

function openRecorder(movement) {
  const stage = new CameraStage();
  let phase = "opening", startMs = 0;
  const recordButton = h("button.primary", { disabled: true }, "Start recording");
  const retryButton = createButton("Try again", openCamera, "", { hidden: true });
  const fields = h("div.row.fields", null, createAnnotationFields(movement),
    createField("Countdown", createSelect([["3", "3 seconds"], ["5", "5 seconds"], ["10", "10 seconds"]], "3", { name: "countdown" })));

  async function openCamera() {
    retryButton.hidden = true;
    if (await stage.open({ mode: "take" })) setPhase("ready");
  }

  function setPhase(nextPhase) {
    phase = nextPhase;
    recordButton.disabled = !["ready", "recording"].includes(phase);
    recordButton.textContent = phase === "recording" ? "Stop and save" : "Start recording";
    fields.inert = phase !== "ready";
    if (!recordButton.disabled) recordButton.focus();
  }

  async function onsubmit(event) {
    event.preventDefault();
    try {
      if (phase === "recording") {
        setPhase("saving");
        await stage.sendCommand("stop");
        return dialog.close();
      }
      const { countdown, ...annotations } = Object.fromEntries(new FormData(event.target));
      sessionStorage.setItem("person", annotations.subject ?? "");
      setPhase("countdown");
      if (!(await runCountdown(stage, Number(countdown), () => phase !== "countdown"))) return;
      await stage.sendCommand("record", { label: movement.name, ...annotations });
      startMs = performance.now();
      setPhase("recording");
    } catch {
      // The stage shows the cause.
    }
  }

  stage.addEventListener("frame", ({ detail }) => {
    const elapsed = phase === "recording" && `● ${Math.floor((performance.now() - startMs) / 1000)} s`;
    stage.setStatus([elapsed, detail.framing].filter(Boolean).join(" · "), phase === "recording");
  });
  stage.addEventListener("failed", () => { setPhase("failed"); retryButton.hidden = false; });
  const discard = async () => {
    if (phase === "recording") await stage.sendCommand("discard").catch(() => {});
    dialog.close();
  };
  const dialog = openDialog(`Record ${movement.name}`, h("form.stack", { onsubmit }, stage.element, fields,
    h("p.small.muted", null, "Do about five repetitions, with a short pause after each. Walking into position is left out."),
    h("div.row.actions", null, createButton("Cancel", discard), retryButton, recordButton)),
  { isWide: true, onClose: () => { phase = "closed"; stage.close(); refresh(); } });
  openCamera();
}

function openClipEditor(clip) {
  const { movements } = store.project;
  const findMovement = (name) => movements.find((movement) => movement.name === name);
  const annotations = h("div.row.fields", null, createAnnotationFields(findMovement(clip.label), clip));
  const video = h("video", { src: clip.is_available && `previews/source/${clip.id}.mp4`, autoplay: true, controls: true, loop: true });
  const [startInput, endInput] = [["start_s", clip.start_s], ["end_s", clip.end_s]].map(([name, value]) =>
    h("input", { name, value, type: "number", min: 0, step: "any", placeholder: "the end" }));
  const createMarkButton = (label, input) => createButton(label, () => {
    input.value = (clip.source_offset_s + video.currentTime).toFixed(2);
  });
  video.muted = true;
  video.addEventListener("timeupdate", () => {
    const [startS, endS] = [startInput.value, endInput.value || Infinity].map((value) => value - clip.source_offset_s);
    if (!video.paused && startS < endS && (video.currentTime < startS - 0.05 || video.currentTime > endS)) video.currentTime = startS;
  });
  const dialog = openForm(clip.name, [
    clip.flag_reason && h("p.notice", null, clip.flag_reason),
    clip.is_available && h("div.stage", null, video),
    h("div.row.fields", null,
      createField("Start (s)", startInput), createMarkButton("Start here", startInput),
      createField("End (s)", endInput), createMarkButton("End here", endInput)),
    h("div.row.fields", null, createField("Movement", createSelect(movements.map(({ name }) => name), clip.label, {
      name: "label", onchange: (event) => setChildren(annotations, createAnnotationFields(findMovement(event.target.value), clip)),
    })), annotations),
  ], "Save", (values) => perform("edit_clip", {
    ...values, clip_id: clip.id, start_s: Number(values.start_s), end_s: values.end_s ? Number(values.end_s) : null,
  }), {
    isWide: true,
    extraActions: createButton("Remove clip", () => { dialog.close(); performOrReport("remove_clip", { clip_id: clip.id }); }, "danger"),
  });
}
