// The Sessions screen: each person's measured sessions, with playback, and their progress.

import { createSampleButton, getFileUrl, perform, query, store, uploadFiles } from "../api.js";
import { createScale, drawSkeleton, formatLine, getRange, getTicks, trackPointer } from "../charts.js";
import {
  acceptDroppedFiles, createButton, createCheckbox, createEmptyState, createField, createFileButton, createHeader,
  createNameInput, createNotes, createSelect, createSvg, formatCount, h, openForm, setChildren,
} from "../dom.js";

const PROGRESS_PREFIX = "progress:";
const CHART = { width: 900, height: 220, left: 42, right: 8, top: 16, bottom: 24 };

export function mountSessions(container, itemId) {
  const detail = h("div.stack"), body = acceptDroppedFiles(h("div.stack"), openUploadForm);
  const list = h("nav.card.stack.list", { "aria-label": "Sessions" }), columns = h("div.columns.with-list", null, list, detail);
  let shownId = null;

  async function showDetail(id) {
    shownId = id;
    setChildren(detail, h("p.muted", null, "Loading…"));
    try {
      const content = id.startsWith(PROGRESS_PREFIX)
        ? renderProgress(await query("write_progress_report", { person: id.slice(PROGRESS_PREFIX.length) }))
        : renderSession(await query("read_session", { session_id: id }));
      if (shownId === id) setChildren(detail, content);
    } catch (error) {
      setChildren(detail, h("p.notice.error", { role: "alert" }, error.message));
    }
  }

  function update() {
    const { sessions } = store.project;
    if (!sessions.length) {
      return setChildren(body, createEmptyState("No sessions yet",
        "Drop a video of an exercise here to get its repetitions, joint angles and a report to print. A live session appears here too.",
        createSampleButton(), h("a.button", { href: "#live" }, "Go to Live")));
    }
    const exists = itemId.startsWith(PROGRESS_PREFIX) || sessions.some((session) => session.id === itemId);
    const selectedId = exists ? itemId : sessions[0].id;
    const createLink = (id, ...children) =>
      h("a", { href: `#sessions/${encodeURIComponent(id)}`, "aria-current": id === selectedId && "true" }, children);
    setChildren(list, [...Map.groupBy(sessions, (session) => session.person)].map(([person, items]) =>
      h("div", null, h("h3", null, person),
        items.length > 1 && createLink(PROGRESS_PREFIX + person, "Progress"),
        items.map((session) => createLink(session.id, h("span", null, session.title),
          h("span.small.muted", null, `${session.date} · ${formatCount(session.count, "repetition")}`))))));
    if (!columns.isConnected) setChildren(body, columns);
    if (selectedId !== shownId) showDetail(selectedId);
  }

  const openNewSession = ({ detail: job }) => {
    if (job.kind === "session") location.hash = `#sessions/${encodeURIComponent(job.item_id)}`;
  };
  store.addEventListener("jobdone", openNewSession);
  setChildren(container, createHeader("Sessions", "Joint angles and range of motion, repetition by repetition.",
    createFileButton("Measure a video", openUploadForm, "primary")), body);
  return { update, destroy: () => store.removeEventListener("jobdone", openNewSession) };
}

function openUploadForm(files) {
  const { people, model_path: modelPath } = store.project;
  const fileDate = new Date(files[0].lastModified).toLocaleDateString("sv"); // Swedish dates are ISO 8601.
  openForm(`Measure ${files.length === 1 ? files[0].name : formatCount(files.length, "file")}`, [
    createField("Person", createNameInput("person", people, sessionStorage.getItem("person") ?? people[0] ?? "")),
    createField("Title", h("input", { name: "title", maxlength: 60, placeholder: "Squats" })),
    createField("Date", h("input", { name: "date", type: "date", value: fileDate, required: true })),
    modelPath && createCheckbox("Name and grade the repetitions with the trained model", { name: "use_model" }),
  ], "Measure", (values) => { uploadFiles("session", files, values); });
}

function renderProgress({ person, report_path: reportPath }) {
  const url = getFileUrl(reportPath);
  return [
    h("div.row.spread", null, h("h2", null, `Progress of ${person}`), h("a.button", { href: url, download: true }, "Download")),
    h("iframe", { src: url, title: "Progress report" }),
  ];
}

function renderSession(session) {
  const { times_s: timesS, repetitions } = session;
  const durationS = timesS.at(-1);
  const canvas = h("canvas"), timeLabel = h("span.small.muted");
  const video = session.has_video && Object.assign(h("video", { playsinline: true, src: `previews/session/${session.id.split("/").map(encodeURIComponent).join("/")}.mp4` }), { muted: true });
  const slider = h("input", { type: "range", min: 0, max: durationS, step: 0.1, value: 0, "aria-label": "Time", oninput: () => seek(Number(slider.value)) });
  const playButton = createButton("Play", () => setPlaying(!isPlaying), "primary");
  const timeline = createTimeline(session, seek);
  const rows = repetitions.map((repetition, index) => h("tr", null,
    h("td", null, createButton(String(index + 1), () => seek(repetition.start_s), "quiet", { "aria-label": `Go to repetition ${index + 1}` })),
    repetition.cells.map((cell) => h("td", null, cell))));
  let timeS = 0, isPlaying = false, previousMs;

  function showTime(nextTimeS) {
    slider.value = timeS = Math.min(Math.max(nextTimeS, 0), durationS);
    timeLabel.textContent = `${timeS.toFixed(1)} s of ${durationS.toFixed(1)} s`;
    timeline.showTime(timeS);
    const { times_s: frameTimesS, points, size } = session.skeleton;
    drawSkeleton(canvas, points[frameTimesS.findLastIndex((frameTimeS) => frameTimeS <= timeS + 0.02)], size);
    repetitions.forEach(({ start_s: startS, end_s: endS }, index) => rows[index].classList.toggle("current", startS <= timeS && timeS < endS));
  }

  function seek(nextTimeS) {
    showTime(nextTimeS);
    if (video) video.currentTime = timeS;
  }

  function advance(nowMs) {
    if (!isPlaying || !canvas.isConnected) return;
    showTime(video ? video.currentTime : timeS + (nowMs - (previousMs ?? nowMs)) / 1000);
    previousMs = nowMs;
    if (timeS >= durationS || video.ended) setPlaying(false);
    else requestAnimationFrame(advance);
  }

  function setPlaying(nextIsPlaying) {
    isPlaying = nextIsPlaying;
    playButton.textContent = isPlaying ? "Pause" : "Play";
    if (!isPlaying) return video && video.pause();
    if (timeS >= durationS - 0.1) seek(0);
    previousMs = null;
    if (video) video.play().catch(() => setPlaying(false));
    requestAnimationFrame(advance);
  }

  showTime(0);
  const confirmRemoval = () => openForm("Delete this session?", h("p", null, "Its video, tables and report are deleted. This cannot be undone."),
    "Delete", () => perform("remove_session", { session_id: session.id }), { isDestructive: true });
  return [
    h("section.card.stack", null,
      h("div.row.spread", null,
        h("div", null, h("h2", null, session.title), h("p.muted", null, `${session.person} · ${session.date}`)),
        h("div.row", null, createButton("Delete", confirmRemoval, "quiet"),
          h("a.button", { href: getFileUrl(session.report_path), target: "_blank" }, "Open the report"))),
      h("div.columns", null, h("div.stage", null, video, canvas),
        h("div.stack", null, session.summary.map((sentence) => h("p", null, sentence)),
          h("p.small", null, "Download: ", session.file_paths.map((path, index) =>
            [index > 0 && ", ", h("a", { href: getFileUrl(path), download: true }, path.split("/").at(-1))])))),
      h("div.row.spread", null, h("div.row", null, playButton, timeLabel), timeline.controls),
      timeline.element, slider),
    repetitions.length > 0 && h("section.card.scroll", null, h("table.wide", null,
      h("thead", null, h("tr", null, ["Repetition", ...session.columns].map((name) => h("th", null, name)))), h("tbody", null, rows))),
    createNotes(session.notes),
  ];
}

/** The angle curves of one joint at a time, with the repetitions shaded and a playhead. */
function createTimeline({ times_s: timesS, joints, repetitions }, onSeek) {
  const { width, height, left, right, top, bottom } = CHART;
  const timeRange = [0, timesS.at(-1)], xScale = createScale(timeRange, [left, width - right]);
  const playhead = createSvg("line", { class: "playhead", y1: top, y2: height - bottom });
  const element = createSvg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Joint angle over time" });
  const legend = h("span.row.small");

  function drawJoint(joint) {
    const [minDeg, maxDeg] = getRange(joint.series.flatMap((series) => series.values_deg));
    const angleRange = [minDeg - 5, maxDeg + 5], yScale = createScale(angleRange, [height - bottom, top]);
    setChildren(legend, joint.series.length > 1 && joint.series.map(({ side }) => h(`span.legend.${side}`, null, `━ ${side}`)));
    setChildren(element,
      repetitions.map(({ start_s: startS, end_s: endS }, index) => [
        createSvg("rect", { class: "band", x: xScale(startS) + 1, width: Math.max(1, xScale(endS) - xScale(startS) - 2), y: top, height: height - top - bottom }),
        repetitions.length <= 40 && createSvg("text", { x: xScale((startS + endS) / 2), y: top - 4, "text-anchor": "middle" }, index + 1)]),
      getTicks(angleRange, 5).map((tick) => [
        createSvg("line", { class: "grid", x1: left, x2: width - right, y1: yScale(tick), y2: yScale(tick) }),
        createSvg("text", { x: left - 6, y: yScale(tick) + 4, "text-anchor": "end" }, `${tick}°`)]),
      getTicks(timeRange, 8).map((tick) => createSvg("text", { x: xScale(tick), y: height - 6, "text-anchor": "middle" }, `${tick} s`)),
      joint.series.map(({ side, values_deg: values }) => createSvg("path", { class: `line ${side}`, d: formatLine(timesS, values, xScale, yScale) })),
      playhead);
  }

  const select = createSelect(joints.map((joint, index) => [String(index), joint.name]), "0",
    { "aria-label": "Angle", onchange: () => drawJoint(joints[select.value]) });
  if (joints.length) drawJoint(joints[0]);
  trackPointer(element, (position) => onSeek(xScale.invert(position.x)));
  const showTime = (timeS) => ["x1", "x2"].forEach((name) => playhead.setAttribute(name, xScale(timeS)));
  return { element, showTime, controls: h("div.row", null, legend, h("div", null, select)) };
}
