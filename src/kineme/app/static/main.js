// Routing. The URL fragment is "#screen" or "#screen/item".

import { refresh, store } from "./api.js";
import { mountEmg } from "./views/emg.js";
import { mountExamples } from "./views/examples.js";
import { mountLive } from "./views/live.js";
import { mountSessions } from "./views/sessions.js";
import { mountTraining } from "./views/training.js";

// Each function fills a container, and returns `update()` and optionally `destroy()`.
const MOUNT_FUNCTIONS = {
  examples: mountExamples, training: mountTraining, live: mountLive, sessions: mountSessions, emg: mountEmg,
};
const container = document.getElementById("view");
let view;

function showScreen() {
  if (!store.project) return;
  const [requestedName, ...itemParts] = location.hash.slice(1).split("/");
  const name = Object.hasOwn(MOUNT_FUNCTIONS, requestedName) ? requestedName : "examples";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · kineme`;
  }
  view?.destroy?.();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  container.replaceChildren();
  view = MOUNT_FUNCTIONS[name](container, decodeURIComponent(itemParts.join("/")));
  view.update();
}

store.addEventListener("change", () => {
  document.getElementById("project-name").textContent = store.project.name;
  if (view) view.update();
  else showScreen();
});
addEventListener("hashchange", () => { showScreen(); container.focus({ preventScroll: true }); });
// A file that misses a drop target must not replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
refresh();
