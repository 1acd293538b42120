// The EMG screen: files, channel confirmation, the fit's report, and prediction at a new target.

import { createSampleButton, findActiveJob, getFileUrl, perform, performOrReport, query, store, uploadFiles } from "../api.js";
import { createScale, createSparkline, formatBand, formatLine, getRange, trackPointer } from "../charts.js";
import {
  acceptDroppedFiles, createButton, createCheckbox, createEmptyState, createField, createFileButton, createHeader,
  createNotes, createSelect, createSvg, formatCount, h, openForm, setChildren,
} from "../dom.js";

const KIND_NAMES = { raw: "Raw EMG", envelopes: "Envelopes", targets: "Targets", events: "Events", other: "Not recognised" };
const PAD = { size: 240, margin: 22, extrapolation: 0.15, keyStep: 0.03 };

export function mountEmg(container, itemId) {
  const addFiles = (files) => uploadFiles("emg", files);
  const detail = h("div.stack"), body = acceptDroppedFiles(h("div.stack"), addFiles);
  const list = h("nav.card.stack.list", { "aria-label": "EMG files" }), columns = h("div.columns.with-list", null, list, detail);
  let shownKey = null;

  async function showDetail(id, key) {
    shownKey = key;
    setChildren(detail, h("p.muted", null, "Reading…"));
    const [type, name] = [id.slice(0, id.indexOf(":")), id.slice(id.indexOf(":") + 1)];
    try {
      const content = type === "result" ? renderResult(await query("read_emg_result", { name }))
        : renderFile(await query("inspect_emg_file", { name }));
      if (shownKey === key) setChildren(detail, content);
    } catch (error) {
      setChildren(detail, h("p.notice.error", { role: "alert" }, error.message));
    }
  }

  function update() {
    const { emg_files: files, emg_results: results } = store.project;
    if (!files.length && !results.length) {
      return setChildren(body, createEmptyState("No EMG yet",
        "Drop raw recordings (C3D, EDF, MATLAB, or your system's text export) or a table of envelopes here, with any table of events or targets.",
        createSampleButton()));
    }
    const ids = [...results.map((name) => `result:${name}`), ...files.map((name) => `file:${name}`)];
    const selectedId = ids.includes(itemId) ? itemId : ids[0];
    const renderGroup = (title, type, names) => names.length > 0 && h("div", null, h("h3", null, title), names.map((name) =>
      h("a", { href: `#emg/${encodeURIComponent(`${type}:${name}`)}`, "aria-current": selectedId === `${type}:${name}` && "true" }, name)));
    setChildren(list, renderGroup("Results", "result", results), renderGroup("Files", "file", files));
    if (!columns.isConnected) setChildren(body, columns);
    const key = JSON.stringify([selectedId, selectedId.startsWith("file:") && files]);
    if (key !== shownKey) showDetail(selectedId, key);
    for (const button of detail.querySelectorAll("form button.primary")) button.disabled = Boolean(findActiveJob("emg"));
  }

  const openNewResult = ({ detail: job }) => {
    if (job.kind === "emg") location.hash = `#emg/${encodeURIComponent(`result:${job.item_id}`)}`;
  };
  store.addEventListener("jobdone", openNewResult);
  setChildren(container, createHeader("EMG", "Find muscle synergies, and predict movements that were never recorded.",
    createFileButton("Add files", addFiles, "primary")), body);
  return { update, destroy: () => store.removeEventListener("jobdone", openNewResult) };
}

function renderFile(file) {
  const canFit = file.kind === "raw" || file.kind === "envelopes";
  const confirmRemoval = () => openForm(`Delete ${file.name}?`, h("p", null, "The project's copy is deleted. Results are kept."),
    "Delete", () => perform("remove_emg_file", { name: file.name }), { isDestructive: true });
  const onsubmit = (event) => {
    event.preventDefault();
    const data = new FormData(event.target);
    const { rate_hz: rateHz, duration_s: durationS, channel: _, ...settings } = Object.fromEntries(data);
    performOrReport("fit_emg", {
      name: file.name, channels: data.getAll("channel"), rate_hz: Number(rateHz) || null, duration_s: Number(durationS) || null, ...settings,
    });
  };
  return h("form.stack", { onsubmit },
    h("section.card.stack", null,
      h("div.row.spread", null,
        h("div", null, h("h2", null, file.name), h("p.muted", null, `${KIND_NAMES[file.kind]} · ${file.description}`)),
        createButton("Delete", confirmRemoval, "quiet")),
      canFit ? [h("h3", null, "1. Confirm the muscles"), h("div.stack.tight", null, file.channels.map((channel) => renderChannel(channel, file)))]
        : file.kind !== "other" && h("p", null, `Open a recording or a table of envelopes, and choose this file there as its ${file.kind}.`),
      createNotes(file.notes)),
    file.kind === "raw" && renderEventSettings(file),
    canFit && h("section.card.stack", null, h("h3", null, `${file.kind === "raw" ? 3 : 2}. Fit`),
      h("div.row.fields", null,
        createField("Model", createSelect(file.models, file.default_model, { name: "model" })),
        createField("Targets", createSelect([["", "None"], ...file.target_files], "", { name: "targets_name" })),
        h("button.primary", null, "Find synergies"))));
}

function renderChannel(channel, file) {
  const xs = channel.upper.map((_, index) => index), xScale = createScale([0, xs.length - 1], [0, 1000]);
  const yScale = createScale(getRange([...channel.lower, ...channel.upper]), [33, 1]);
  return h("div.channel", null,
    h("div", null, createCheckbox(channel.name, { name: "channel", value: channel.name, checked: channel.is_selected }),
      channel.reason && h("p.small.muted", null, channel.reason)),
    createSparkline(34, createSvg("path", { class: "trace", d: formatBand(xs, channel.lower, channel.upper, xScale, yScale) }),
      file.event_fractions.map((fraction) => createSvg("line", { class: "event", x1: 1000 * fraction, x2: 1000 * fraction, y1: 0, y2: 34 }))));
}

function renderEventSettings(file) {
  const channelNames = file.channels.map(({ name }) => name);
  const sources = [
    ...(file.event_count ? [["", `The ${formatCount(file.event_count, "event")} in this file`]] : []),
    ...file.event_files.map((name) => [`file:${name}`, `The table ${name}`]),
    ...channelNames.map((name) => [`onsets:${name}`, `Onsets of ${name}`]),
    ...channelNames.map((name) => [`trigger:${name}`, `Trigger on ${name}`]),
  ];
  const durationField = createField("Trial length (s), if events have no end", h("input", { name: "duration_s", type: "number", min: 0, step: "any" }));
  durationField.hidden = true;
  return h("section.card.stack", null, h("h3", null, "2. Confirm the events"),
    h("div.row.fields", null,
      createField("Movement", createSelect([["gait", "Cycles, such as walking"], ["reach", "Separate trials, such as reaches"]], "gait",
        { name: "preset", onchange: (event) => { durationField.hidden = event.target.value === "gait"; } })),
      createField("Events", createSelect(sources, null, { name: "event_source" })),
      createField("Side", createSelect([["", "Not separated"], ["left", "Left"], ["right", "Right"]], "", { name: "side" })),
      durationField,
      file.needs_rate && createField("Sampling rate (Hz)", h("input", { name: "rate_hz", type: "number", min: 1, step: "any", required: true }))),
    !file.event_count && !file.event_files.length && h("p.small.muted", null,
      "This file has no events. Add a table of event times for the best result."));
}

function renderResult(result) {
  return [
    h("div.row.spread", null, h("h2", null, result.name),
      h("div.row", null, result.quality_path && h("a.button", { href: getFileUrl(result.quality_path), target: "_blank" }, "Signal quality"),
        h("a.button", { href: getFileUrl(result.report_path), download: true }, "Download the report"))),
    result.targets && createPredictor(result),
    h("iframe", { src: getFileUrl(result.report_path), title: "Synergy report" }),
    h("p.small", null, "Tables: ", result.table_paths.map((path, index) =>
      [index > 0 && ", ", h("a", { href: getFileUrl(path), download: true }, path.split("/").at(-1))])),
  ];
}

/** A pad of the first two target coordinates, beside the predicted envelope of each muscle. */
function createPredictor({ name, targets, coordinates }) {
  const ranges = coordinates.map((_, axis) => {
    const [minValue, maxValue] = getRange(targets.map((target) => target[axis]));
    const margin = PAD.extrapolation * (maxValue - minValue || 1);
    return [minValue - margin, maxValue + margin];
  });
  const scales = [createScale(ranges[0], [PAD.margin, PAD.size - PAD.margin]), createScale(ranges[1] ?? [-1, 1], [PAD.size - PAD.margin, PAD.margin])];
  const getCenter = (target) => ({ cx: scales[0](target[0]), cy: scales[1](target[1] ?? 0) });
  const point = [...targets[0]], multiples = h("div.multiples"), caption = h("p.small.muted", { role: "status" });
  const handle = createSvg("circle", { class: "handle", r: 9, tabindex: 0, role: "application", "aria-label": "Target. Move it with the arrow keys." });
  const pad = createSvg("svg", { class: "chart", viewBox: `0 0 ${PAD.size} ${PAD.size}` },
    createSvg("rect", { class: "band", x: PAD.margin, y: PAD.margin, width: PAD.size - 2 * PAD.margin, height: PAD.size - 2 * PAD.margin, rx: 8 }),
    createSvg("text", { x: PAD.size / 2, y: PAD.size - 6, "text-anchor": "middle" }, coordinates[0]),
    createSvg("text", { transform: `translate(12 ${PAD.size / 2}) rotate(-90)`, "text-anchor": "middle" }, coordinates[1]),
    targets.map((target) => createSvg("circle", { class: "target", r: 3.5, ...getCenter(target) })), handle);
  let isWaiting = false, isOutdated = false;

  // One request is in flight at a time, and the latest point is always sent last.
  async function showPrediction() {
    isOutdated = isWaiting;
    if (isWaiting) return;
    isWaiting = true;
    try {
      const prediction = await query("predict_emg", { name, point });
      const yScale = createScale([0, prediction.max_value], [55, 1]);
      setChildren(multiples, prediction.muscles.map(({ name: muscle, values, lower, upper }) => {
        const xs = values.map((_, index) => index), xScale = createScale([0, xs.length - 1], [0, 1000]);
        return h("div.small", null, muscle, createSparkline(56,
          createSvg("path", { class: "band", d: formatBand(xs, lower, upper, xScale, yScale) }),
          createSvg("path", { class: "line", d: formatLine(xs, values, xScale, yScale) })));
      }));
      setChildren(caption, prediction.description);
    } catch (error) {
      setChildren(caption, error.message);
    }
    isWaiting = false;
    if (isOutdated) showPrediction();
  }

  function movePoint(values) {
    values.slice(0, point.length).forEach((value, axis) => { point[axis] = Math.min(Math.max(value, ranges[axis][0]), ranges[axis][1]); });
    for (const [attribute, value] of Object.entries(getCenter(point))) handle.setAttribute(attribute, value);
    showPrediction();
  }

  trackPointer(pad, (position) => movePoint([scales[0].invert(position.x), scales[1].invert(position.y)]));
  handle.addEventListener("keydown", (event) => {
    const steps = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    if (!steps) return;
    event.preventDefault();
    movePoint(point.map((value, axis) => value + (steps[axis] ?? 0) * PAD.keyStep * (ranges[axis][1] - ranges[axis][0])));
  });
  const sliders = coordinates.slice(2).map((coordinate, index) => createField(coordinate, h("input", {
    type: "range", min: ranges[index + 2][0], max: ranges[index + 2][1], step: "any", value: point[index + 2],
    oninput: (event) => movePoint(point.with(index + 2, Number(event.target.value))),
  })));
  setChildren(caption, "Fitting the predictor…");
  movePoint(point);
  return h("section.card.stack", null, h("h3", null, "Drag the point to predict the muscle activity at a new target"),
    h("div.columns.predictor", null, h("div.stack.tight", null, pad, sliders), multiples), caption);
}
