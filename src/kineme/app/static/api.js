// Requests to the server, and the project state that every screen renders.
// URLs are relative: the page's own path holds the access token.

import { createButton, h, setChildren } from "./dom.js";

const IDLE_POLL_MS = 1500;
const BUSY_POLL_MS = 400;
const MESSAGE_TIMEOUT_MS = 6000;

export const store = Object.assign(new EventTarget(), { project: null, jobs: [] });
const cardsByJobId = new Map();
let pollTimer, pendingRefresh = Promise.resolve();

async function sendRequest(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("kineme is not running. Run kineme app again, and use the page that it opens.");
  });
  const body = await response.json().catch(() => ({ error: "Use the page that kineme app opened last." }));
  if (!response.ok) throw new Error(body.error);
  return body;
}

/** Read data. The project does not change. */
export function query(name, parameters = {}) {
  return sendRequest(name, { method: "POST", body: JSON.stringify(parameters) });
}

/** Change the project, and wait until the page shows the change. */
export async function perform(name, parameters = {}) {
  const result = await query(name, parameters);
  await refresh();
  return result;
}

/** As `perform`, for a control that has nowhere to show an error. */
export function performOrReport(name, parameters) {
  return perform(name, parameters).catch((error) => { showMessage(error.message, true); });
}

export async function uploadFiles(purpose, files, parameters = {}) {
  for (const file of files) {
    const card = showCard(`Copying ${file.name}`, h("progress"));
    try {
      if (file.size > store.project.max_upload_bytes) {
        throw new Error(`${file.name} is over the limit of ${store.project.max_upload_bytes / 2 ** 30} GiB. Trim it or save it smaller.`);
      }
      const search = new URLSearchParams({ file_name: file.name, ...parameters });
      await sendRequest(`upload/${purpose}?${search}`, { method: "PUT", body: file });
    } catch (error) {
      showMessage(error.message, true);
    }
    card.remove();
    await refresh();
  }
}

function showCard(...children) {
  return document.getElementById("activity").appendChild(h("div.card.stack.tight", null, children));
}

/** Show `text` for a few seconds, or until it is dismissed if it is an error. */
export function showMessage(text, isError = false) {
  const card = showCard(h("div.row.spread", { role: isError && "alert" }, h("p", null, text),
    createButton("×", () => card.remove(), "quiet", { "aria-label": "Dismiss" })));
  card.classList.toggle("failed", isError);
  if (!isError) setTimeout(() => card.remove(), MESSAGE_TIMEOUT_MS);
}

function renderJobs(jobs) {
  for (const job of jobs) {
    const isActive = job.state === "queued" || job.state === "running";
    if (isActive && !cardsByJobId.has(job.id)) {
      cardsByJobId.set(job.id, showCard(
        h("div.row.spread", null, h("strong", null, job.title),
          createButton("Cancel", () => performOrReport("cancel_job", { job_id: job.id }), "quiet")),
        h("progress", { "aria-label": job.title }), h("p.small.muted")));
    }
    const card = cardsByJobId.get(job.id);
    if (isActive) {
      const bar = card.querySelector("progress");
      if (job.total) Object.assign(bar, { max: job.total, value: job.done });
      const stage = job.state === "queued" ? "Waiting" : job.stage || "Working";
      setChildren(card.lastChild, stage[0].toUpperCase() + stage.slice(1));
    } else if (!store.jobs.some((previous) => previous.id === job.id && previous.state === job.state)) {
      card?.remove();
      // After a reload, only a recent failure is still news.
      if (card || store.project || (job.state === "failed" && job.age_s < 60)) {
        if (job.message) showMessage(job.message, job.state === "failed");
        if (job.state === "done") store.dispatchEvent(new CustomEvent("jobdone", { detail: job }));
      }
    }
  }
  store.jobs = jobs;
}

export function findActiveJob(kind) {
  return store.jobs.find((job) => job.kind === kind && ["queued", "running"].includes(job.state));
}

async function fetchState() {
  clearTimeout(pollTimer);
  let status, project = store.project;
  try {
    status = await query("get_status");
    if (status.revision !== project?.revision) project = await query("get_project");
  } catch {
    status = null;
  }
  document.getElementById("connection").hidden = Boolean(status);
  if (status) {
    const describeJobs = (jobs) => jobs.map((job) => job.id + job.state).join();
    const hasChanged = project !== store.project || describeJobs(status.jobs) !== describeJobs(store.jobs);
    renderJobs(status.jobs);
    store.project = project;
    if (hasChanged) store.dispatchEvent(new Event("change"));
  }
  const isBusy = store.jobs.some((job) => ["queued", "running"].includes(job.state));
  pollTimer = setTimeout(refresh, isBusy ? BUSY_POLL_MS : IDLE_POLL_MS);
}

/** Fetch the state now. Polling also shows what another tab or the command line changed. */
export function refresh() {
  return (pendingRefresh = pendingRefresh.then(fetchState, fetchState));
}

export function getFileUrl(path) {
  return `files/${path.split("/").map(encodeURIComponent).join("/")}`;
}

export function createSampleButton() {
  return store.project.is_empty && createButton("Try the sample project",
    () => performOrReport("create_sample"), "primary", { disabled: Boolean(findActiveJob("sample")) });
}
